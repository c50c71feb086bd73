app: null
run_config: {}
clients: 3
rounds: 3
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
device: cpu
score_every: 1
out: private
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
  unit: client
  epsilon: 5
  delta: 1.0e-05
  clip: 1.0
  honest: null
  noise: distributed
attack:
  name: none
task:
  name: digits
  hidden: 3
  optimizer: sgd
  lr: 0.3
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 16
  epochs: 2
  steps: 4
  threads: 1
