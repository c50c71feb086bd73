# @package _global_
# Convergence in full precision, at 16 bits, and with the top 10%.
defaults: [/experiment/flashe/_cpu, _self_]
kind: training
settings:
  cpu: {}
  quick: { clients: 3, rounds: 10, sparsity_warmup: 3 }
  paper: { clients: 10, sparsity_warmup: 30 }
rows:
  model:
    ResNet:
      quick: { task: cifar10_resnet20, task.lr: 1.0e-3, task.steps: 10, task.batch_size: 32, task.test_subset: 1000 }
      cpu: ${shared.cpu.ResNet}
      paper: { task: cifar10_resnet20, rounds: 374 }
    GRU:
      quick: { task: shakespeare, task.steps: 6, task.batch_size: 16, task.test_subset: 250 }
      cpu: ${shared.cpu.GRU}
      paper: { task: shakespeare, rounds: 95 }
    CNN:
      quick: { task: femnist, task.lr: 1.0e-3, task.steps: 15, task.batch_size: 32, task.test_subset: 1000 }
      cpu: ${shared.cpu.CNN}
      paper: { task: femnist, rounds: 277 }
  scheme:
    plain: { scheme: plain }
    flashe: { scheme: flashe }
    flashe top 10%: { scheme: flashe, sparsity: 0.9, scheme.normalise: true }
cases:
  quick: {}
  cpu: { GRU/plain: null, CNN/plain: null, ResNet/flashe top 10%: null, GRU/flashe top 10%: null, CNN/flashe top 10%: null }
  paper: {}
columns: { rounds: rounds, test loss: loss, best accuracy: best_accuracy, CPU time: process_cpu, wall time: process_wall }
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
  cpu: the top 10%, the clear runs of two models, and most of the paper's epochs. The recipes are our own.
  paper: null
