# @package _global_
# All clients' traffic in a round, with and without batching.
defaults: [/experiment/batchcrypt/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: ${shared.models}
  scheme: { stock: "${shared.stock}", batchcrypt: "${shared.batchcrypt}" }
cases: ${shared.cases}
columns: { traffic: all_bytes, reduction: all_bytes@stock / all_bytes }
published:
  columns: [traffic, reduction]
  FMNIST/stock: [1.1 GiB, null]
  FMNIST/batchcrypt: [null, 66]
  CIFAR/stock: [13.1 GiB, null]
  CIFAR/batchcrypt: [null, 71]
  LSTM/stock: [44.1 GiB, null]
  LSTM/batchcrypt: [null, 101]
plot: { bars: [traffic], unit: bytes, log: true }
notes: ["${shared.about}", "${shared.fate}", The paper's figures are those in its text.]
left_out: ${shared.left_out}
