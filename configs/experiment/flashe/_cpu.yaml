# @package _global_
# The FLASHE paper's models and ten clients, in recipes that a CPU finishes. docs/results.md explains them.
shared:
  cpu:
    ResNet:
      task: cifar10_resnet20
      optimizer: momentum
      rounds: 140
      score_every: 28
      task.cycle: 140
      task.steps: 5
      task.batch_size: 32
      task.optimizer: muon
      task.lr: 0.012
      task.momentum: 0.5
      task.precision: bfloat16
      task.sides: [16, 16, 20, 24, 32]
    GRU:
      task: shakespeare
      optimizer: momentum
      rounds: 280
      score_every: 40
      task.cycle: 280
      task.steps: 8
      task.batch_size: 12
      task.lr: 0.003
      task.window: 20
    CNN:
      task: femnist
      optimizer: momentum
      rounds: 280
      score_every: 40
      task.cycle: 280
      task.steps: 8
      task.batch_size: 32
      task.optimizer: sgd
      task.lr: 0.05
      task.momentum: 0.5
      task.max_grad_norm: 4
      task.dropout_layers: false
      task.he_init: true
