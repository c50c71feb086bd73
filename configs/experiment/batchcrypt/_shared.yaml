# @package _global_
# What the BatchCrypt paper's experiments have in common.
shared:
  round: { clients: 9, network: five_regions, task.steps: { quick: 3, paper: 20 } }
  models: # With the epochs that the paper's clear runs took.
    FMNIST: { task: fashion_mnist, epochs: 40 }
    CIFAR: { task: cifar10_alexnet, epochs: 285 }
    LSTM: { task: tiny_shakespeare_gru, epochs: 20 }
  converged: # Our own recipes at budget=cpu, for the totals.
    quick: ${shared.models}
    cpu:
      FMNIST: ${shared.models.FMNIST}
      CIFAR: { curve: cifar10_alexnet-flashe-momentum }
      LSTM: { curve: tiny_shakespeare_gru-flashe-momentum }
    paper: ${shared.models}
  stock: { scheme: paillier, scheme.batched: false, sample: { quick: 8192, paper: 131072 } }
  batchcrypt: { scheme: batchcrypt }
  plain: { scheme: plain, repeats: 5 }
  cases: # With the paper's epochs at 16 bits.
    FMNIST/stock: { sample: null }
    FMNIST/batchcrypt: { epochs: 68 }
    CIFAR/batchcrypt: { epochs: 279 }
    LSTM/batchcrypt: { epochs: 23 }
  about: A round is one minibatch. Updates are random, in the model's shapes. The LSTM is a GRU, as in the authors' code.
  about_totals:
    quick: ${shared.about}
    cpu: A round is one minibatch, or that of a kept curve. Updates are random, in the model's shapes. The LSTM is a GRU.
    paper: ${shared.about}
  fate: stock is Paillier with a ciphertext for each value, as in the paper's FATE.
  left_out: most of the paper's 50 rounds a case, and stock on the whole of the two larger models.
