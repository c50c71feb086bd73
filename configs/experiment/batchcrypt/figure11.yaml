# @package _global_
# Money until convergence.
defaults: [/experiment/batchcrypt/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: ${shared.converged}
  scheme: { stock: "${shared.stock}", batchcrypt: "${shared.batchcrypt}" }
cases: ${shared.cases}
columns:
  upload a round: upload_bytes
  machines: total_machine_usd
  egress: total_egress_usd
  stock's machines over it: total_machine_usd@stock / total_machine_usd
  stock's egress over it: total_egress_usd@stock / total_egress_usd
published:
  columns: [stock's machines over it, stock's egress over it]
  FMNIST/batchcrypt: [13.76, 38.5]
  CIFAR/batchcrypt: [72.32, 71.4]
  LSTM/batchcrypt: [80.65, 83.3]
plot: { bars: [machines, egress], unit: dollars, log: true }
notes:
  - ${shared.about_totals}
  - ${shared.fate}
  - The paper's ratios for egress follow from its savings of 97.4%, 98.6% and 98.8%.
left_out: ${shared.left_out}
