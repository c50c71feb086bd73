# Bad clients multiply their updates.
name: scale
clients: 1 # How many, from client 0 on, or a list of their numbers.
factor: -50.0
