# @package _global_
# A client's round by stage.
defaults: [/experiment/flashe/_shared, _self_]
kind: round
settings: ${shared.round}
rows: { model: "${shared.models}", scheme: "${shared.schemes}" }
columns:
  { train: train, encrypt: encrypt, decrypt: decrypt, idle: idle, round: round, over flashe: round / round@flashe }
plot: { bars: [train, encrypt, decrypt, idle], unit: seconds, log: true }
notes:
  - ${shared.clear}
  - ${shared.epoch}
  - Idle includes transfers. The paper's bars are not shown. Its text puts a round at 1.4 to
    3.2 times FLASHE's under Paillier, 2.6 to 9.8 under FV, and 3.4 to 15.1 under CKKS.
left_out: ${shared.left_out}
