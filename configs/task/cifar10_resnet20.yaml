# @package _global_
# CIFAR-10 and the ResNet-20 of the FLASHE paper.
task:
  name: cifar10_resnet20
  augment: false
  sides: null
  download: true
  subset: null
  test_subset: null
  validation: false
  optimizer: adam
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
