# @package _global_
# What the BatchCrypt paper's experiments have in common.
shared:
  round: { clients: 9, network: five_regions, task.steps: { quick: 1, paper: 20 } }
  models: # With the epochs that the paper's clear runs took.
    FMNIST: { task: fashion_mnist, epochs: 40 }
    CIFAR: { task: cifar10_alexnet, epochs: 285 }
    LSTM: { task: tiny_shakespeare_gru, epochs: 20 }
  stock: { scheme: paillier, scheme.batched: false, sample: { quick: 256, paper: 16384 } }
  batchcrypt: { scheme: batchcrypt, sample: { quick: 20000, paper: null } }
  plain: { scheme: plain }
  cases: # The epochs at 16 bits. The smallest model takes the cipher in full.
    FMNIST/batchcrypt: { epochs: 68, sample: null }
    CIFAR/batchcrypt: { epochs: 279 }
    LSTM/batchcrypt: { epochs: 23 }
  about: A round is one minibatch. Updates are random, in the model's shapes. The LSTM is a GRU, as in the authors' code.
  fate: stock is Paillier with a ciphertext for each value, as in the paper's FATE.
  left_out:
    quick: 50 rounds a case, and ciphers on whole models, apart from BatchCrypt on FMNIST.
    paper: 50 rounds a case, and stock on whole models, which would take hours.
