# @package _global_
# A round at 8, 16 and 32 bits.
defaults: [/experiment/batchcrypt/_shared, _self_]
kind: round
settings: ${shared.round}
rows:
  model: { LSTM: "${shared.models.LSTM}" }
  bits:
    "8": { scheme: batchcrypt, scheme.bits: 8 }
    "16": ${shared.batchcrypt}
    "32": { scheme: batchcrypt, scheme.bits: 32 }
columns:
  { encrypt: encrypt, idle: idle, decrypt: decrypt, aggregate: aggregate, round: round, all traffic: all_bytes }
plot: { bars: [encrypt, idle, decrypt, aggregate], unit: seconds, log: true }
notes: ["${shared.about}", "The paper's bars are not shown, so ours stand alone."]
left_out: all but one of the paper's 50 rounds a case.
