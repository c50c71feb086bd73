# Bad clients teach the model to give one class to every input with a small pattern.
name: backdoor
clients: 1 # How many, from client 0 on, or a list of their numbers.
factor: 1.0 # They also multiply their updates by this.
label: 0 # That class.
share: 0.5 # Of their rows, that get the pattern and the class.
