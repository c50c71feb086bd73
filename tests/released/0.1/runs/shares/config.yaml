clients: 3
rounds: 3
seed: 0
participation: 1.0
dropout: 0.0
min_clients: 3
sparsity: 0.0
sparsity_warmup: 4
min_per_coordinate: 1
insecure: false
execution: real
engine: local
network: wan40
wandb: disabled
device: cpu
score_every: 1
out: shares
resume: false
partition:
  name: iid
scheme:
  name: falkor
  servers: 2
  open_sum: false
  bits: 64
  noise: 0.0
  clip: null
  buffer_clip: 4096.0
  max_weight: null
  max_rounds: 1024
  condition: 10000.0
optimizer:
  name: fedadam
  eta: 0.03
  beta_1: 0.9
  beta_2: 0.99
  tau: 0.001
task:
  name: digits
  hidden: 1
  optimizer: sgd
  lr: 0.3
  momentum: 0.0
  batch_size: 16
  epochs: 2
  steps: 4
  threads: 1
