# Bad clients train with the classes in reverse order.
name: flip_labels
clients: 1 # How many, from client 0 on, or a list of their numbers.
factor: 1.0 # They also multiply their updates by this.
