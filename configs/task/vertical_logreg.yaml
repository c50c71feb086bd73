# @package _global_
# Logistic regression on two parties' columns, under Paillier. A round is an epoch.
defaults:
  - override /scheme: paillier

clients: 2
min_clients: 2
task:
  name: vertical_logreg
  guest: null # The file with the labels. With no files, a built-in example.
  host: null # The other party's file.
  id: id # The column that both files have.
  label: y
  ignore: []
  categorical: [] # Columns of numbers that are codes.
  decimal: null # point or comma, for a file that does not show which.
  encoding: cp1252 # For a file that is not Unicode.
  test_share: 0.2
  lr: 0.8 # Steps are scaled by the Hessian, so it does not depend on the data's units.
  l2: 1.0 # The penalty on the summed loss: 1/C in scikit-learn.
  batch_size: 2048 # The least rows in a batch, if there are that many.
