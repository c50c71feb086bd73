app: null
run_config: {}
clients: 3
rounds: 500
seed: 0
participation: 1.0
dropout: 0.0
dropout_at: upload
min_clients: 3
sparsity: 0.0
sparsity_warmup: 4
min_per_coordinate: 1
insecure: false
execution: real
engine: local
network: wan40
wandb: disabled
device: auto
score_every: 1
out: study
resume: false
partition:
  name: iid
scheme:
  name: flashe
  bits: 16
  masking: null
  precompute: true
  clip: null
  clip_sigmas: null
  normalise: false
optimizer:
  name: fedavg
algorithm:
  name: fedavg
privacy:
  unit: null
attack:
  name: none
task:
  name: csv
  path: tables/sites
  label: ill
  site: null
  group: null
  ignore: []
  categorical: []
  columns: []
  classes: []
  spellings: null
  decimal: null
  encoding: cp1252
  test_share: 0.2
  min_cell: 5
  solver: newton
  model: auto
  penalty: null
  hidden: null
  optimizer: sgd
  lr: 0.05
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 32
  epochs: 1
  steps: null
  threads: 1
