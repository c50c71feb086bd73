# @package _global_
# MNIST with the network and the three clients of the FLHHE paper.
defaults:
  - override /partition: without

clients: 3
task:
  name: mnist
  hidden: 32
  download: true
  subset: null
  test_subset: null
  optimizer: sgd
  lr: 0.05
  momentum: 0.9
  weight_decay: 0.0
  batch_size: 128
  epochs: 1
  steps: null
  threads: 1
