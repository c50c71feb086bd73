# Flower's own SecAgg+, unchanged: the baseline that Flower's users have today.
name: secaggplus
shares: 5 # Of each client's keys. An odd number: it has one neighbour fewer.
threshold: 3 # The shares that rebuild a key.
clipping_range: 8.0 # Of a value times weight / max_weight.
max_weight: null # The greatest sample count of one client. By default, each round's own.
