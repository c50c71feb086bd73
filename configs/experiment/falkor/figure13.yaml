# @package _global_
# FedAvg beside FedAdam on tweets.
kind: training
settings:
  quick:
    { task: sent140, scheme: falkor, dropout: 0.1, clients: 10, rounds: 20, task.steps: 10, task.batch_size: 64 }
  cpu:
    task: sent140
    scheme: falkor
    dropout: 0.1
    clients: 10
    rounds: 40
    score_every: 4
    task.cycle: 40
    task.steps: 8
    task.batch_size: 64
    task.lr: 0.005
  paper:
    { task: sent140, scheme: falkor, dropout: 0.1, clients: 2875, rounds: 50, task.min_tweets: 31, task.batch_size: 4096 }
rows:
  optimizer:
    FedAvg: { quick: { optimizer: fedavg }, cpu: null, paper: { optimizer: fedavg } }
    FedAdam:
      quick: &adam { optimizer: fedadam, optimizer.eta: 0.01 }
      cpu: { optimizer: momentum, scheme.open_sum: true }
      paper: *adam
columns:
  { clients: clients, rounds: rounds, accuracy: accuracy, slowest server: helpers, CPU time: process_cpu, wall time: process_wall }
published:
  columns: [clients, rounds, accuracy]
  FedAvg: [2875, 50, 76%]
  FedAdam: [2875, 50, 78%]
plot: { curves: { default: accuracy } }
notes:
  - quick: &rate FedAdam has Flower's formula and a server rate of 0.01. The paper's formula differs, and its rate is 1.
    cpu: FedAdam has the constants of optimizer=momentum, and steps on the opened sum.
    paper: *rate
  - The paper's curves are not shown, and its text gives their ends.
left_out:
  quick: most of the training. Users are grouped into ten clients, which take 200 steps of 64 tweets.
  cpu: FedAvg. Users are grouped into ten clients.
  paper: null
