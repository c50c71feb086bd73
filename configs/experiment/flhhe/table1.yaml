# @package _global_
# Each role's time.
defaults: [/experiment/flhhe/_shared, _self_]
kind: training
settings: ${shared.settings}
rows:
  scheme:
    flhhe: ${shared.both_outputs.flhhe}
    flhhe-ckks: ${shared.both_outputs.flhhe-ckks}
transposed: true
columns:
  all set-up: setup
  client decrypts: decrypt
  client trains: train
  client's keystream, offline: offline
  client encrypts: encrypt
  server offline, for each client: server_offline_each
  server online, for all clients: aggregate
published:
  columns:
    - all set-up
    - client decrypts
    - client trains
    - client's keystream, offline
    - client encrypts
    - server offline, for each client
    - server online, for all clients
  flhhe-ckks: [83.31, 0.07, 2.73, 0.55, 0.008, 32.94, 20.613]
notes:
  - ${shared.outputs}
  - The paper's set-up is the sum of its dealer's three times. Its online time is three clients'
    transciphering at 6.87 s, and one sum. It averages ten runs, and ours is one.
