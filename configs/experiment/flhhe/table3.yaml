# @package _global_
# Online time in the clear, under HE and under hybrid HE.
defaults: [/experiment/flhhe/_shared, _self_]
kind: training
settings: ${shared.settings}
rows: { scheme: "${shared.both_outputs}" }
transposed: true
columns: { decrypt: decrypt, train: train, encrypt: encrypt, client's total: client, server: aggregate }
published:
  columns: [decrypt, train, encrypt, client's total, server]
  plain: [null, 2.73, null, 2.73, 0.00005]
  ckks: [0.07, 2.73, 0.21, 3.01, 0.004]
  flhhe-ckks: [0.07, 2.73, 0.008, 2.808, 6.75]
notes: ["${shared.outputs}", "The server's time is for all three clients here, and for one in the paper."]
