# @package _global_
# Your own CSV or Parquet files. Needs task.path and task.label.
clients: null # One for each site, or 10 if the data has no sites.
rounds: null # 10 of SGD, or as many Newton steps as it takes, up to 500.
task:
  name: csv
  path: null # One file, or a folder with a file for each site.
  label: null # The column to predict.
  site: null # A column that names each row's site.
  group: null # A column, such as the patient, whose rows stay on one side of the test split.
  ignore: []
  categorical: [] # Columns of numbers that are codes.
  columns: [] # The names of all the columns, for files with no header.
  classes: [] # The label's classes, where they could be mistakes. The first is the reference.
  spellings: null # Texts to read as others, by column: {sex: {m: male}}
  decimal: null # point or comma, for a file that does not show which.
  encoding: cp1252 # For a file that is not Unicode.
  test_share: 0.2
  min_cell: 5 # The fewest rows behind a count in a table, a class or a coefficient.
  solver: auto # newton or sgd. auto takes newton, unless a setting of SGD is given.
  model: auto # logistic or linear. auto takes linear for a label that is a measurement.
  penalty: null # Newton's, as scikit-learn's 1 / C. By default 1 for classes, and 0 for a number.
  # The rest are SGD's.
  public: null # A table of public or invented rows, for the scales, categories and classes.
  hidden: null # The width of a hidden layer. Without one, logistic regression.
  optimizer: sgd
  lr: 0.05
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 32
  epochs: 1
  steps: null
  threads: 1
