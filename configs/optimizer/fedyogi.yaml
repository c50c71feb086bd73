# Yogi on the mean update, by Flower's formula.
name: fedyogi
eta: 0.03
beta_1: 0.9
beta_2: 0.99
tau: 1.0e-3
