# @package _global_
# A client's round by stage, with the top 10%.
defaults: [/experiment/flashe/_shared, _self_]
kind: round
settings: ${shared.round}
rows: { model: "${shared.models}", scheme: "${shared.sparse}" }
cases: ${shared.sparse_cases}
columns:
  { train: train, encrypt: encrypt, decrypt: decrypt, idle: idle, round: round, over flashe: round / round@flashe }
plot: { bars: [train, encrypt, decrypt, idle], unit: seconds, log: true }
notes:
  - ${shared.clear}
  - ${shared.epoch}
  - Clients pick independently, so the download covers 65% of the model. The paper's bars are not
    shown. Its text puts Paillier at 16 to 63 times FLASHE.
left_out: ${shared.sparse_left_out}
