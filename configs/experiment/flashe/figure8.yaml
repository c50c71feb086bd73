# @package _global_
# A client's traffic in a round.
defaults: [/experiment/flashe/_shared, _self_]
kind: round
settings: ${shared.round}
rows: { model: "${shared.models}", scheme: "${shared.schemes}" }
columns:
  { upload: upload_bytes, download: download_bytes, over quantized: client_bytes / client_bytes@quantized }
published:
  columns: [over quantized]
  ResNet/flashe: [1.00]
  ResNet/paillier: [2.10]
  ResNet/bfv: [25.38]
  ResNet/ckks: [42.44]
  GRU/flashe: [1.00]
  GRU/paillier: [2.07]
  GRU/bfv: [24.88]
  GRU/ckks: [38.75]
  CNN/flashe: [1.00]
  CNN/paillier: [2.07]
  CNN/bfv: [24.97]
  CNN/ckks: [36.45]
plot: { bars: [upload, download], unit: bytes, log: true }
notes: ["${shared.clear}", The paper's ratios are those of its Table 4.]
left_out: ${shared.left_out}
