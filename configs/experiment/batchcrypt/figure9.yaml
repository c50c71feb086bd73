# @package _global_
# A round's time and traffic beside clear training.
defaults: [/experiment/batchcrypt/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: ${shared.models}
  scheme: { plain: "${shared.plain}", batchcrypt: "${shared.batchcrypt}" }
columns:
  { train: train, encrypt: encrypt, idle: idle, decrypt: decrypt, round: round, all traffic: all_bytes }
published:
  columns: [all traffic]
  FMNIST/plain: [6.98 MiB]
  CIFAR/plain: [85.89 MiB]
  LSTM/plain: [275.93 MiB]
plot: { bars: [train, encrypt, idle, decrypt], unit: seconds, log: true }
notes: ["${shared.about}", The paper's bars are not shown. Its text gives the clear traffic.]
left_out: most of the paper's 50 rounds a case.
