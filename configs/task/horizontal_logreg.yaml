# @package _global_
# Logistic regression on several clients' rows, under Paillier. A round is a Newton step.
defaults:
  - override /scheme: paillier

clients: null # One for each site, or 10 if the data has no sites.
task:
  name: horizontal_logreg
  path: null # One file, or a folder with a file for each site. With none, a built-in example.
  label: y
  site: null # A column that names each row's site.
  ignore: []
  categorical: [] # Columns of numbers that are codes.
  decimal: null # point or comma, for a file that does not show which.
  encoding: cp1252 # For a file that is not Unicode.
  test_share: 0.2
  l2: 1.0 # The penalty on the summed loss: 1/C in scikit-learn.
