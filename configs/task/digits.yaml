# scikit-learn's 8x8 digits and a small MLP. Needs no download.
name: digits
hidden: 32
optimizer: sgd
lr: 0.3
momentum: 0.0
weight_decay: 0.0
batch_size: 16
epochs: 2
steps: null
threads: 1
