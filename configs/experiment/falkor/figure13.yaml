# @package _global_
# FedAvg beside FedAdam on tweets.
kind: training
settings:
  quick:
    { task: sent140, scheme: falkor, dropout: 0.1, clients: 10, rounds: 20, task.steps: 10, task.batch_size: 64 }
  paper:
    { task: sent140, scheme: falkor, dropout: 0.1, clients: 2875, rounds: 50, task.min_tweets: 31, task.batch_size: 4096 }
rows:
  optimizer:
    FedAvg: { optimizer: fedavg }
    FedAdam: { optimizer: fedadam, optimizer.eta: 0.01 }
columns: { clients: clients, rounds: rounds, accuracy: accuracy, slowest server: helpers }
published:
  columns: [clients, rounds, accuracy]
  FedAvg: [2875, 50, 76%]
  FedAdam: [2875, 50, 78%]
plot: { curves: { default: accuracy } }
notes:
  - FedAdam has Flower's formula and a server rate of 0.01. The paper's formula differs, and its rate
    is 1. Its curves are not shown, and its text gives their ends.
left_out:
  quick: most of the training. Users are grouped into ten clients, which take 200 steps of 64 tweets.
  paper: null
