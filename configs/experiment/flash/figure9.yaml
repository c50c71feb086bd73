# @package _global_
# The four applications on accelerators, against the number of rows.
defaults: [/experiment/flash/_shared, _self_]
kind: application
settings: { scheme: paillier, rounds: 1, network: wan50 }
rows:
  application:
    PSI: { task: psi }
    VLR: { task: vertical_logreg }
    SBT: { task: secureboost }
    HLR: { task: horizontal_logreg }
  card: ${shared.cards}
  rows:
    "500": { quick: { rows: 500 }, paper: null }
    "2,000": { rows: 2000 }
    "10,000": { quick: null, paper: { rows: 10000 } }
    "30,000": { quick: null, paper: { rows: 30000 } }
columns: { compute with no card: subtask, round: round, speed-up: round@one core / round }
plot: { lines: [round], unit: seconds a round, log: true }
notes:
  - ${shared.rates}
  - Rounds are on wan50. The paper's lines are not shown. Its text has the FPGA at 1.6 to 6.8
    times ten cores.
left_out: { quick: "tables of more than 2,000 rows.", paper: null }
