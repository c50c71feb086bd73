# Adagrad on the mean update, by Flower's formula.
name: fedadagrad
eta: 0.1
tau: 1.0e-3
