# @package _global_
# Convergence in full precision, at 16 bits, and with the top 10%.
kind: training
settings:
  quick: { clients: 3, rounds: 10, sparsity_warmup: 3 }
  paper: { clients: 10, sparsity_warmup: 30 }
rows:
  model:
    ResNet:
      quick: { task: cifar10_resnet20, task.lr: 1.0e-3, task.steps: 10, task.batch_size: 32, task.test_subset: 1000 }
      paper: { task: cifar10_resnet20, rounds: 374 }
    GRU:
      quick: { task: shakespeare, task.steps: 6, task.batch_size: 16, task.test_subset: 250 }
      paper: { task: shakespeare, rounds: 95 }
    CNN:
      quick: { task: femnist, task.lr: 1.0e-3, task.steps: 15, task.batch_size: 32, task.test_subset: 1000 }
      paper: { task: femnist, rounds: 277 }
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
plot: { curves: { default: accuracy } }
notes: [The paper's curves are not shown. Its text gives the peaks at 16 bits.]
left_out:
  quick: most of the training. Three clients each take 60 to 150 small steps, and the two convolutional
    networks a higher rate than the paper's.
  paper: null
