# @package _global_
# Tiny Shakespeare and a true LSTM of the same sizes as the BatchCrypt paper's GRU.
clients: 9
task:
  name: tiny_shakespeare_lstm
  hidden: 1024
  window: null
  download: true
  subset: null
  test_subset: null
  validation: false
  optimizer: adam
  lr: 1.0e-3
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 64
  epochs: 1
  steps: null
  cycle: null
  max_grad_norm: null
  precision: float32
  threads: 1
