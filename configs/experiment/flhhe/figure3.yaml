# @package _global_
# All clients' traffic in a round, against their number.
defaults: [/experiment/flhhe/_shared, _self_]
kind: round
settings: { values: 25408 }
rows:
  scheme: ${shared.schemes}
  clients:
    "3": { clients: 3 }
    "6": { clients: 6 }
    "10": { clients: 10 }
    "30": { clients: 30 }
    "100": { quick: null, paper: { clients: 100 } }
columns: { traffic: all_bytes }
published: { columns: [traffic], flhhe/3: [53.544 MB] }
plot: { lines: [traffic], unit: bytes }
notes: ["${shared.names}", The paper's lines are not shown. Its text gives one point.]
left_out: { quick: 100 clients., paper: null }
