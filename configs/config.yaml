defaults:
  - _self_
  - partition: iid # These come before the task, which may override them.
  - scheme: flashe
  - optimizer: fedavg
  - algorithm: fedavg
  - privacy: none
  - attack: none
  - task: digits
  - recipe: averaging
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

app: null # The folder of a Flower app, which then takes the place of the task.
run_config: {} # Changes to that app's own settings: +run_config.lr=0.1
clients: 10 # How many take part.
rounds: 10 # Of local training, each followed by one secure mean.
seed: 0 # Partitions, initial weights, sampling, dropouts and rounding. Never a key.
participation: 1.0 # The share of clients that is sampled for a round.
dropout: 0.0 # The chance that a client vanishes during a round.
dropout_at: upload # When: before its upload, at an exchange counted from 1, or at any one.
min_clients: 3 # A round with fewer is skipped.
sparsity: 0.0 # The share of each tensor that a client leaves out.
sparsity_warmup: 4 # Rounds over which it grows to that.
min_per_coordinate: 1 # Hold back a coordinate that fewer clients picked.
insecure: false # Allow parameters below today's minimum.
execution: real # Or projected: clear sums, with the cipher's cost taken from a sample.
engine: local # Or ray, or ray@HOST:PORT for a running cluster.
network: wan40 # A preset or a YAML file. It sets simulated time, and never changes training.
wandb: disabled # Or offline, or online.
device: auto # A GPU if there is one. Or cpu, or cuda:1.
score_every: 1 # Rounds between scores on the test set. The last round is always scored.
out: null # The run folder. By default, a new one under outputs/.
resume: false # Go on with the run in out.

# blindsum writes its own run folders, so Hydra makes none.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}
    subdir: ""
  job:
    chdir: false
