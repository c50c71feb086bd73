# Differential privacy for a whole client. It takes about 100 clients a round or more.
unit: client
epsilon: 8.0 # For all the run's rounds together.
delta: 1e-5
clip: 1.0 # The largest norm of a client's update.
honest: null # The fewest clients whose noise is counted on. By default, those likely to arrive.
noise: distributed # Or, for comparison, local or central.
