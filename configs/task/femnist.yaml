# @package _global_
# Handwritten characters by writer, with the CNN of the FLASHE paper.
defaults:
  - override /partition: natural

task:
  name: femnist
  dropout_layers: true
  he_init: false
  download: true
  subset: null
  test_subset: null
  validation: false
  optimizer: adam
  lr: 5.0e-4
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 128
  epochs: 1
  steps: null
  cycle: null
  max_grad_norm: null
  precision: float32
  threads: 1
