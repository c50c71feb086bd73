# @package _global_
# Convergence in full precision, at 16 bits, and with the top 10%.
kind: training
settings:
  quick:
    { clients: 3, rounds: 3, sparsity_warmup: 0, task.steps: 4, task.batch_size: 16, task.test_subset: 200 }
  paper: { clients: 10, sparsity_warmup: 30 }
rows:
  model:
    ResNet: { task: cifar10_resnet20, rounds: { quick: 3, paper: 374 } }
    GRU: { task: shakespeare, rounds: { quick: 3, paper: 95 } }
    CNN: { task: femnist, rounds: { quick: 3, paper: 277 } }
  scheme:
    plain: { scheme: plain }
    flashe: { scheme: flashe }
    flashe top 10%: { scheme: flashe, sparsity: 0.9, scheme.normalise: true }
columns: { rounds: rounds, test loss: loss, best accuracy: best_accuracy }
published:
  columns: [rounds, best accuracy]
  ResNet/flashe: [374, 72.0%]
  GRU/flashe: [95, 57.7%]
  CNN/flashe: [277, 88.4%]
plot: { curves: { default: { quick: loss, paper: accuracy } } }
notes: [The paper's curves are not shown. Its text gives the peaks at 16 bits.]
left_out:
  quick: nearly all training. Three clients take 12 steps of 16 rows, which is far from convergence.
  paper: null
