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
out: dense
resume: false
partition:
  name: iid
scheme:
  name: flashe
  bits: 32
  masking: null
  precompute: true
  clip: null
  clip_sigmas: null
  normalise: false
optimizer:
  name: fedadam
  eta: 0.03
  beta_1: 0.9
  beta_2: 0.99
  tau: 0.001
task:
  name: digits
  hidden: 3
  optimizer: sgd
  lr: 0.3
  momentum: 0.0
  batch_size: 16
  epochs: 2
  steps: 4
  threads: 1
