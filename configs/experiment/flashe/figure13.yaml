# @package _global_
# A round with and without masks made ahead.
defaults: [/experiment/flashe/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: ${shared.models}
  masks:
    ahead: ${shared.schemes.flashe}
    on demand: { scheme: flashe, scheme.precompute: false, repeats: { quick: 9, paper: 50 } }
columns: { offline: offline, encrypt: encrypt, decrypt: decrypt, round: round }
plot: { bars: [offline, encrypt, decrypt], unit: seconds }
notes:
  - ${shared.epoch}
  - The paper's bars are not shown. Its text has savings of 1.2, 1.2 and 2.1 s a round.
left_out: { quick: 41 of the 50 rounds a case., paper: null }
