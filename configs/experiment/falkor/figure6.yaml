# @package _global_
# A server's sum of masks, on one core and on a GPU.
kind: masks
settings: { repeats: { quick: 1, paper: 3 } }
rows:
  values:
    "1,000": { values: 1000 }
    "186,657": { values: 186657 }
    "1,000,000": { quick: null, paper: { values: 1000000 } }
  clients:
    "100": { masks: 100 }
    "1,000": { masks: 1000 }
    "10,000": { masks: 10000 }
    "100,000": { masks: 100000 }
columns: { one core: core, GB a second: core_gb_rate, GPU: gpu, speed-up: core / gpu }
plot: { lines: [one core, GPU], unit: seconds, log: true }
notes:
  - The paper's chart is not shown. Its text has a V100 at over 100 times one core with mbedTLS,
    given many clients and long masks.
left_out: { quick: masks of a million words., paper: null }
