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
    DenseNet-169: { architecture: densenet169, clear_sample: 1048576 }
    ResNet-50: { architecture: resnet50, clear_sample: 1048576 }
    VGG-16: { architecture: vgg16, clear_sample: 1048576 }
  card: ${shared.cards}
columns:
  { model's size: plain_bytes, train: train, encrypt: encrypt, decrypt: decrypt, idle: idle, round: round, speed-up: round@one core / round }
plot: { bars: [encrypt, decrypt, idle], unit: seconds, log: true }
notes:
  - A round is one minibatch, with a ciphertext for each value. The paper's bars are not shown.
    Its text has the FPGA at 4.1 to 5.4 times ten cores.
  - The paper names its models without their sizes, and has no AlexNet. The first three here are BatchCrypt's.
    The rest are torchvision's with ten classes, timed on random images of CIFAR-10's shape.
left_out: the cipher on the whole of any model but the MLP.
