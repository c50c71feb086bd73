# @package _global_
# A round by stage, with and without batching.
defaults: [/experiment/batchcrypt/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: ${shared.models}
  scheme: { stock: "${shared.stock}", batchcrypt: "${shared.batchcrypt}" }
cases: ${shared.cases}
columns:
  { encrypt: encrypt, idle: idle, decrypt: decrypt, aggregate: aggregate, round: round, speed-up: round@stock / round }
published:
  columns: [round, speed-up]
  FMNIST/stock: [211.9, null]
  FMNIST/batchcrypt: [null, 23.3]
  CIFAR/stock: [2725.7, null]
  CIFAR/batchcrypt: [null, 70.8]
  LSTM/stock: [8777.7, null]
  LSTM/batchcrypt: [null, 92.8]
plot: { bars: [encrypt, idle, decrypt, aggregate, round], unit: seconds, log: true }
notes: ["${shared.about}", "${shared.fate}", Idle includes transfers. The paper's figures are those in its text.]
left_out: ${shared.left_out}
