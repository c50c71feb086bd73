# @package _global_
# A client's and a server's time against the number of clients.
kind: masks
settings:
  values: 186657
  repeats: { quick: 1, paper: 3 }
  rounds: 50
  rows: 1075440 # Nine tenths of the paper's tweets.
  task: sent140
  task.batch_size: 512
  task.steps: { quick: 5, paper: 20 }
  clients: 10 # Of the task that is timed.
rows:
  clients:
    "10": { masks: 10 }
    "100": { masks: 100 }
    "1,000": { masks: 1000 }
    "10,000": { masks: 10000 }
    "100,000": { masks: 100000 }
    "254,255": { masks: 254255 }
columns:
  client trains: train
  server on one core: core
  server on a GPU: gpu
  50 rounds on one core: total_core
  50 rounds on a GPU: total_gpu
published: { columns: [50 rounds on one core, 50 rounds on a GPU], "254,255": [10 h, 10 min] }
plot: { lines: [client trains, server on one core, server on a GPU], unit: seconds a round, log: true }
notes:
  - Clients share the paper's 1,075,440 training tweets evenly. A server's time is that of its masks.
    The paper's lines are not shown, and its text gives the totals.
