# @package _global_
# Boosted trees on two parties' columns, under Paillier. A round is a tree.
defaults:
  - override /scheme: paillier

clients: 2
min_clients: 2
task:
  name: secureboost
  guest: null # The file with the labels. With no files, a built-in example.
  host: null # The other party's file.
  id: id # The column that both files have.
  label: y
  ignore: []
  categorical: [] # Columns of numbers that are codes.
  decimal: null # point or comma, for a file that does not show which.
  encoding: cp1252 # For a file that is not Unicode.
  test_share: 0.2
  lr: 0.3
  l2: 1.0 # The penalty on the leaves' values.
  depth: 4
  bins: 32 # For each column.
  min_hessian: 1.0 # The least sum of hessians in a leaf.
