app: null
run_config: {}
clients: 2
rounds: 1
seed: 0
participation: 1.0
dropout: 0.0
dropout_at: upload
min_clients: 2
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
out: vertical_logreg-1
resume: false
partition:
  name: iid
scheme:
  name: plain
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
  name: vertical_logreg
  guest: tables/guest.csv
  host: tables/host.csv
  id: id
  label: ill
  ignore: []
  categorical: []
  decimal: null
  encoding: cp1252
  test_share: 0.2
  lr: 0.8
  l2: 1.0
  batch_size: 88
