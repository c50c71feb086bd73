# @package _global_
# CIFAR-10 and the network that the BatchCrypt paper calls AlexNet.
clients: 9
task:
  name: cifar10_alexnet
  augment: true
  decay: 1.0e-6 # Of RMSprop's rate.
  dropout_layers: true
  he_init: false
  download: true
  subset: null
  test_subset: null
  validation: false
  optimizer: rmsprop
  lr: 1.0e-4
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 128
  epochs: 1
  steps: null
  cycle: null
  max_grad_norm: null
  precision: float32
  threads: 1
