# @package _global_
# Neural networks under Paillier on accelerators.
defaults: [/experiment/flash/_shared, _self_]
kind: round
settings:
  clients: 9
  network: wan50
  task.steps: { quick: 3, paper: 20 }
  scheme: paillier
  scheme.batched: false
  sample: { quick: 8192, paper: 131072 }
rows:
  model:
    MLP: { task: fashion_mnist, sample: null }
    AlexNet: { task: cifar10_alexnet }
    LSTM: { task: tiny_shakespeare_gru }
  card: ${shared.cards}
columns: { encrypt: encrypt, decrypt: decrypt, idle: idle, round: round, speed-up: round@one core / round }
plot: { bars: [encrypt, decrypt, idle], unit: seconds, log: true }
notes:
  - A round is one minibatch, with a ciphertext for each value. The paper's bars are not shown.
    Its text has the FPGA at 4.1 to 5.4 times ten cores.
  - These are the BatchCrypt paper's models. blindsum has no DenseNet169, ResNet50 or VGG16.
left_out: the cipher on the whole of the two larger models.
