# @package _global_
# The BatchCrypt paper's larger models and nine clients, in recipes that a CPU finishes. docs/results.md explains them.
shared:
  cpu:
    CIFAR:
      task: cifar10_alexnet
      optimizer: momentum
      rounds: 180
      score_every: 30
      task.cycle: 180
      task.steps: 7
      task.batch_size: 32
      task.optimizer: muon
      task.lr: 0.007
      task.momentum: 0.6
      task.dropout_layers: false
      task.he_init: true
    LSTM:
      task: tiny_shakespeare_gru
      optimizer: momentum
      optimizer.eta: 2.0
      rounds: 72
      score_every: 12
      task.cycle: 72
      task.steps: 8
      task.batch_size: 4
      task.lr: 0.0015
      task.window: 20
