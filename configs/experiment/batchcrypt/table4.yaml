# @package _global_
# Time and traffic until convergence.
defaults: [/experiment/batchcrypt/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: ${shared.converged}
  scheme: { stock: "${shared.stock}", batchcrypt: "${shared.batchcrypt}", plain: "${shared.plain}" }
cases: ${shared.cases}
columns:
  epochs: epochs
  upload a round: upload_bytes
  time: total_time
  all traffic: total_all_bytes
  stock's time over it: total_time@stock / total_time
  stock's traffic over it: total_all_bytes@stock / total_all_bytes
  time over plain: total_time / total_time@plain
published:
  columns: [stock's time over it, stock's traffic over it, time over plain]
  FMNIST/batchcrypt: [13.76, 37.96, 1.78]
  CIFAR/batchcrypt: [72.32, 72.01, 2.84]
  LSTM/batchcrypt: [80.65, 87.23, 7.55]
notes: ["${shared.about_totals}", "${shared.fate}", The paper's ratios are those in its text.]
left_out: ${shared.left_out}
