# @package _global_
# The dropout beyond which single masking makes fewer masks than double.
kind: mask_counts
settings: { draws: { quick: 1000, paper: 10000 } }
rows:
  clients:
    "10": { clients: 10 }
    "20": { clients: 20 }
    "40": { clients: 40 }
    "80": { clients: 80 }
    "160": { clients: 160 }
columns: { counted: tie_dropout, by the theorem: theorem_tie_dropout }
plot: { lines: [counted], unit: dropout }
notes: [The paper's text has it typically between 0.3 and 0.5.]
