# @package _global_
# What encryption adds to each sub-task.
kind: application
settings: { rows: { quick: 2000, paper: 30000 }, rounds: 1 }
rows:
  sub-task:
    PSI: { task: psi }
    VLR encrypting logits: { task: vertical_logreg, subtask: encrypting logits }
    VLR aggregating logits: { task: vertical_logreg, subtask: aggregating logits }
    VLR computing gradients: { task: vertical_logreg, subtask: computing gradients }
    VLR decrypting gradients: { task: vertical_logreg, subtask: decrypting gradients }
    VLR computing loss: { task: vertical_logreg, subtask: computing loss }
    VLR epoch: { task: vertical_logreg }
    SBT encrypting gradients: { task: secureboost, subtask: encrypting gradients }
    SBT aggregating gradients: { task: secureboost, subtask: aggregating gradients }
    SBT finding split: { task: secureboost, subtask: finding split }
    SBT tree: { task: secureboost }
  scheme: { plain: { scheme: plain }, encrypted: { scheme: paillier } }
hidden: [plain]
columns: { clear: subtask@plain, encrypted: subtask, slow-down: subtask / subtask@plain }
published:
  columns: [clear, encrypted, slow-down]
  PSI/encrypted: [18.91, 203.88, 10.78]
  VLR encrypting logits/encrypted: [0, 242.09, null]
  VLR aggregating logits/encrypted: [6.67, 9.81, 1.47]
  VLR computing gradients/encrypted: [32.68, 1550.02, 47.43]
  VLR decrypting gradients/encrypted: [0, 0.06, null]
  VLR computing loss/encrypted: [24.20, 37.74, 1.56]
  VLR epoch/encrypted: [null, null, 17.4]
  SBT encrypting gradients/encrypted: [0, 486.73, null]
  SBT aggregating gradients/encrypted: [83.13, 2125.50, 25.57]
  SBT finding split/encrypted: [0.78, 24.71, 31.51]
  SBT tree/encrypted: [null, null, 2.59]
notes:
  - The paper's seconds are for data of another size, so only its slow-downs compare. It also has a
    step for fore gradients, 3.26 times slower encrypted, which is part of aggregating logits here.
left_out: { quick: "28,000 of the 30,000 credit rows.", paper: null }
