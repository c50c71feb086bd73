# @package _global_
# One minibatch gradient from each client a round, and Adam on the mean, as in BatchCrypt's paper.
defaults:
  - override /optimizer: adam

task: # One SGD step at rate 1 changes the model by exactly minus the gradient.
  optimizer: sgd
  lr: 1.0
  momentum: 0.0
  steps: 1
