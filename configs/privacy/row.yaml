# Differential privacy for one row. A round is one step on clipped gradients.
unit: row
epsilon: 8.0 # For all the run's rounds together.
delta: 1e-5
clip: 1.0 # The largest norm of one row's gradient.
honest: null # The fewest sites whose noise is counted on. By default, those likely to arrive.
noise: distributed # Or, for comparison, local or central.
sampling: 0.2 # The chance that a row is in a round.
batch_size: null # The rows that a site is expected to sample. By default, task.batch_size.
lr: null # By default, task.lr.
