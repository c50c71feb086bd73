# @package _global_
# A client's masks in a round against dropouts, beside Theorem 2.
kind: mask_counts
settings: { draws: { quick: 1000, paper: 10000 } }
rows:
  clients: { "20 clients": { clients: 20 }, "80 clients": { clients: 80 } }
  dropout:
    "0": { dropout: 0 }
    "0.1": { dropout: 0.1 }
    "0.2": { dropout: 0.2 }
    "0.3": { dropout: 0.3 }
    "0.4": { dropout: 0.4 }
    "0.5": { dropout: 0.5 }
    "0.6": { dropout: 0.6 }
    "0.7": { dropout: 0.7 }
    "0.8": { dropout: 0.8 }
    "0.9": { dropout: 0.9 }
columns:
  single: single_masks
  single by the theorem: theorem_single_masks
  double: double_masks
  double by the theorem: theorem_double_masks
plot: { lines: [single, double], unit: masks for each value }
notes: ["Ours are the masks that the cipher makes to encrypt and to decrypt, as a mean over draws of who drops out."]
