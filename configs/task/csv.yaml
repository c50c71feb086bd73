# @package _global_
# Your own CSV or Parquet files. Needs task.path and task.label.
clients: null # One for each site, or 10 if the data has no sites.
task:
  name: csv
  path: null # One file, or a folder with a file for each site.
  label: null # The column to predict.
  site: null # A column that names each row's site.
  group: null # A column, such as the patient, whose rows stay on one side of the test split.
  ignore: []
  categorical: [] # Columns of numbers that are codes.
  decimal: null # point or comma, for a file that does not show which.
  encoding: cp1252 # For a file that is not Unicode.
  test_share: 0.2
  hidden: null # The width of a hidden layer. Without one, logistic regression.
  optimizer: sgd
  lr: 0.05
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 32
  epochs: 1
  steps: null
  threads: 1
