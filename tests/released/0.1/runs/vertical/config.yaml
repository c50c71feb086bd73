clients: 2
rounds: 1
seed: 0
participation: 1.0
dropout: 0.0
min_clients: 2
sparsity: 0.0
sparsity_warmup: 4
min_per_coordinate: 1
insecure: true
execution: real
engine: local
network: wan40
wandb: disabled
device: auto
score_every: 1
out: vertical
resume: false
partition:
  name: iid
scheme:
  name: paillier
  bits: 16
  key_bits: 512
  params: smallest
  batched: true
  workers: 1
  clip: null
  clip_sigmas: null
  normalise: false
optimizer:
  name: fedavg
task:
  name: vertical_logreg
  guest: null
  host: null
  id: id
  label: y
  ignore: []
  categorical: []
  decimal: null
  encoding: cp1252
  test_share: 0.2
  lr: 0.8
  l2: 1.0
  batch_size: 2048
