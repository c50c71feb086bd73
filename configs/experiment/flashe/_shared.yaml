# @package _global_
# What the FLASHE paper's experiments have in common.
shared:
  round: { clients: 10, network: wan40, round: epoch, task.steps: { quick: 2, paper: 20 } }
  models: # With the epochs until the paper's accuracy peaked.
    ResNet: { task: cifar10_resnet20, epochs: 374 }
    GRU: { task: shakespeare, epochs: 95 }
    CNN: { task: femnist, epochs: 277 }
  schemes:
    quantized: { scheme: quantized, repeats: { quick: 3, paper: 50 } }
    flashe: { scheme: flashe, repeats: { quick: 3, paper: 50 } }
    paillier: { scheme: paillier, scheme.params: paper, sample: { quick: 65536, paper: null } }
    bfv: { scheme: bfv, scheme.params: paper, sample: { quick: 65536, paper: null } }
    ckks: { scheme: ckks, scheme.params: paper, sample: { quick: 65536, paper: null } }
  real: # The smallest model takes every cipher in full.
    ResNet/paillier: { sample: null }
    ResNet/bfv: { sample: null }
    ResNet/ckks: { sample: null }
  sparse:
    quantized: { scheme: quantized, sparsity: 0.9 }
    flashe: { scheme: flashe, sparsity: 0.9 }
    paillier:
      { scheme: paillier, scheme.batched: false, sparsity: 0.9, sample: { quick: 1000, paper: 100000 } }
  clear: The paper's Plain is quantized, and its FV is bfv. Updates are random, in the model's shapes.
  epoch: A round is an epoch. Its training time is scaled from timed steps, once for all schemes.
  left_out:
    quick: 50 rounds a case, and Paillier, BFV and CKKS on the whole of the two larger models.
    paper: null
  sparse_left_out: Paillier on a whole model, which would take hours.
