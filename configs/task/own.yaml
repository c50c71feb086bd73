# @package _global_
# Your own model and data. task._target_ names a function that returns a TorchTask.
clients: null # One for each dataset in a list, or else 10.
task: # null leaves a setting to the TorchTask. Further keys go to the function.
  name: null
  _target_: null
  optimizer: null
  lr: null
  momentum: null
  weight_decay: null
  batch_size: null
  epochs: null
  steps: null
  threads: null
