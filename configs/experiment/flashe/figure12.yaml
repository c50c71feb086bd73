# @package _global_
# A client's cipher time against dropouts, with double and single masks.
kind: round
settings:
  { scheme: flashe, scheme.precompute: false, min_clients: 2, repeats: { quick: 7, paper: 50 } }
rows:
  model:
    ResNet: { values: 272474 }
    GRU: { quick: null, paper: { values: 655187 } }
    CNN: { quick: null, paper: { values: 1206590 } }
  clients:
    "20": { clients: 20 }
    "40": { quick: null, paper: { clients: 40 } }
    "80": { clients: 80 }
  masking: { double: { scheme.masking: double }, single: { scheme.masking: single } }
  dropout:
    "0": { dropout: 0 }
    "0.1": { quick: null, paper: { dropout: 0.1 } }
    "0.2": { dropout: 0.2 }
    "0.3": { quick: null, paper: { dropout: 0.3 } }
    "0.4": { dropout: 0.4 }
    "0.5": { quick: null, paper: { dropout: 0.5 } }
    "0.6": { dropout: 0.6 }
    "0.7": { quick: null, paper: { dropout: 0.7 } }
    "0.8": { dropout: 0.8 }
    "0.9": { quick: null, paper: { dropout: 0.9 } }
columns: { encrypt and decrypt: cipher, over single: cipher / cipher@single }
plot: { lines: [encrypt and decrypt], unit: seconds }
notes:
  - The paper's lines are not shown. Its text has them cross at a dropout of 0.4.
left_out:
  quick: two models, 40 clients, every other rate, and 43 of the 50 draws of who drops out.
  paper: null
