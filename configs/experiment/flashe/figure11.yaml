# @package _global_
# A client's upload in a round, with the top 10%.
defaults: [/experiment/flashe/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: ${shared.models}
  scheme:
    dense: ${shared.schemes.quantized}
    quantized: ${shared.sparse.quantized}
    flashe: ${shared.sparse.flashe}
    paillier: ${shared.sparse.paillier}
cases: ${shared.sparse_cases}
columns:
  upload: upload_bytes
  over dense: upload_bytes / upload_bytes@dense
  over flashe: upload_bytes / upload_bytes@flashe
plot: { bars: [upload], unit: bytes, log: true }
notes:
  - ${shared.clear}
  - The paper's bars are not shown. Its text has 0.2 times the dense upload in the clear and
    under FLASHE, and about 20 times under Paillier.
left_out: ${shared.sparse_left_out}
