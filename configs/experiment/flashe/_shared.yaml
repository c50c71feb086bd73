# @package _global_
# What the FLASHE paper's experiments have in common.
shared:
  round: { clients: 10, network: wan40, round: epoch }
  models: # With the epochs until the paper's accuracy peaked.
    ResNet: { task: cifar10_resnet20, epochs: 374 }
    GRU: { task: shakespeare, epochs: 95 }
    CNN: { task: femnist, epochs: 277 }
  schemes:
    quantized: { scheme: quantized, repeats: { quick: 9, paper: 50 } }
    flashe: { scheme: flashe, repeats: { quick: 9, paper: 50 } }
    paillier: { scheme: paillier, scheme.params: paper, repeats: { quick: 1, paper: 50 } }
    bfv: { scheme: bfv, scheme.params: paper, repeats: { quick: 1, paper: 50 } }
    ckks: { scheme: ckks, scheme.params: paper, repeats: { quick: 1, paper: 50 } }
  sparse:
    quantized: { scheme: quantized, sparsity: 0.9, repeats: { quick: 3, paper: 50 } }
    flashe: { scheme: flashe, sparsity: 0.9, repeats: { quick: 3, paper: 50 } }
    paillier:
      { scheme: paillier, scheme.batched: false, sparsity: 0.9, sample: { quick: 20000, paper: null } }
  sparse_cases: { ResNet/paillier: { sample: null } }
  clear: The paper's Plain is quantized, and its FV is bfv. Updates are random, in the model's shapes.
  epoch: A round is the largest client's epoch, which is timed once for all schemes.
  left_out: { quick: most of the paper's 50 rounds a case., paper: null }
  sparse_left_out:
    quick: most of the paper's 50 rounds a case, and Paillier on the whole of the two larger models.
    paper: all but one of Paillier's 50 rounds a case.
