# @package _global_
# Time, traffic and money until convergence.
defaults: [/experiment/flashe/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model:
    quick: ${shared.models}
    cpu:
      ResNet: { curve: cifar10_resnet20-flashe-momentum }
      GRU: { curve: shakespeare-flashe-momentum }
      CNN: { curve: femnist-flashe-momentum }
    paper: ${shared.models}
  scheme: ${shared.schemes}
columns:
  upload a round: upload_bytes
  time: total_time
  time ratio: total_time / total_time@quantized
  one client's traffic: total_client_bytes
  cost: total_usd
  cost ratio: total_usd / total_usd@quantized
published:
  columns: [time, time ratio, one client's traffic, cost, cost ratio]
  ResNet/quantized: [1.91 h, null, 0.47 GiB, 17.69, null]
  ResNet/flashe: [1.92 h, 1.01, 0.47 GiB, 17.79, 1.01]
  ResNet/paillier: [2.60 h, 1.36, 1.00 GiB, 24.16, 1.37]
  ResNet/bfv: [4.89 h, 2.56, 12.05 GiB, 49.05, 2.77]
  ResNet/ckks: [6.44 h, 3.37, 20.15 GiB, 66.06, 3.73]
  GRU/quantized: [0.38 h, null, 0.29 GiB, 3.58, null]
  GRU/flashe: [0.39 h, 1.03, 0.29 GiB, 3.71, 1.03]
  GRU/paillier: [0.78 h, 2.04, 0.60 GiB, 7.32, 2.04]
  GRU/bfv: [2.11 h, 5.56, 7.20 GiB, 21.88, 6.11]
  GRU/ckks: [3.19 h, 8.40, 11.22 GiB, 33.15, 9.15]
  CNN/quantized: [1.02 h, null, 1.56 GiB, 9.85, null]
  CNN/flashe: [1.07 h, 1.05, 1.56 GiB, 10.35, 1.05]
  CNN/paillier: [3.46 h, 3.41, 3.22 GiB, 32.86, 3.34]
  CNN/bfv: [10.50 h, 10.34, 38.84 GiB, 109.81, 11.14]
  CNN/ckks: [16.13 h, 15.88, 56.70 GiB, 167.59, 17.01]
notes:
  - ${shared.clear}
  - quick: ${shared.epoch}
    cpu: A round is that of our own recipe, which is timed in float32, once for all schemes.
    paper: ${shared.epoch}
  - quick: &totals Totals are for the paper's 374, 95 and 277 rounds. Ratios are to quantized.
    cpu: Totals are for the rounds of our kept curves, and the paper's for its own. Ratios are to quantized.
    paper: *totals
left_out: ${shared.left_out}
