# FedAdam with the constants that suit a mean gradient.
name: fedadam
eta: 5.0e-3
beta_1: 0.9
beta_2: 0.999
tau: 1.0e-7
