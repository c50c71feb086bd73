# @package _global_
# The next character of Shakespeare's roles, with the GRU of the FLASHE paper.
defaults:
  - override /partition: natural

task:
  name: shakespeare
  source: leaf # Or flashe: the authors' own ten clients.
  hidden: 256
  window: null
  download: true
  subset: null
  test_subset: null
  validation: false
  optimizer: adam
  lr: 1.0e-2
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 128
  epochs: 1
  steps: null
  cycle: null
  max_grad_norm: null
  precision: float32
  threads: 1
