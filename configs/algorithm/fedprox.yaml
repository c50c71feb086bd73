# A proximal term keeps each client near the round's global model.
name: fedprox
mu: 0.01
