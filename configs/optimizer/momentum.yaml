# A longer step along the running mean of the updates. It is FedAdam, with tau so large that it rules.
name: fedadam
eta: 3.0
beta_1: 0.6
beta_2: 0.0
tau: 1.0
