# Fashion-MNIST and the MLP of the BatchCrypt paper.
name: fashion_mnist
hidden: 128 # With null, softmax regression.
download: true
subset: null
test_subset: null
optimizer: sgd
lr: 0.1
momentum: 0.0 # With 0.9, skewed clients overshoot and accuracy swings from round to round.
weight_decay: 0.0
batch_size: 128
epochs: 1
steps: null
cycle: null
threads: 1
