# @package _global_
# Accuracy after one round, on all digits and on each client's missing ones.
defaults: [/experiment/flhhe/_shared, _self_]
kind: training
settings: ${shared.settings}
rows: { scheme: "${shared.both_outputs}" }
columns: { all: accuracy, "1, 3, 7": accuracy_137, "2, 5, 8": accuracy_258, "4, 6, 9": accuracy_469 }
published:
  columns: [all, "1, 3, 7", "2, 5, 8", "4, 6, 9"]
  plain: &same [65.92%, 73.15%, 54.35%, 58.43%]
  ckks: *same
  flhhe-ckks: *same
notes:
  - ${shared.outputs}
  - The paper states no training settings. Its claim is that the three score the same.
