# @package _global_
# AES on a GPU with its tables in shared memory, beside AES a byte at a time.
kind: masks
settings: { repeats: { quick: 1, paper: 3 }, bytewise: true }
rows:
  values:
    "1,000": { values: 1000 }
    "186,657": { values: 186657 }
    "1,000,000": { quick: null, paper: { values: 1000000 } }
  clients:
    "100": { masks: 100 }
    "1,000": { masks: 1000 }
    "10,000": { masks: 10000 }
    "100,000": { quick: null, paper: { masks: 100000 } }
columns:
  one core: core
  GPU with tables: gpu
  GPU by bytes: gpu_bytewise
  speed-up: gpu_bytewise / gpu
plot: { lines: [one core, GPU with tables, GPU by bytes], unit: seconds, log: true }
notes:
  - The paper's chart is not shown. Its text has the tables over 10 times as fast on a V100. Its
    baseline is torchcsprng's kernel, and ours is written in that manner. One core is for scale.
left_out: { quick: "masks of a million words, and 100,000 clients.", paper: null }
