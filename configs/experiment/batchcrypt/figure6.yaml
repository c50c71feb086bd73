# @package _global_
# Model quality at 8, 16 and 32 bits.
defaults: [/experiment/batchcrypt/_cpu, _self_]
kind: training
# BatchCrypt is exact, so clear sums of its integers train the very model that Paillier would.
settings:
  quick: &gradients { recipe: gradient, execution: projected, clients: 9 }
  cpu: {}
  paper: *gradients
rows:
  model: # The paper's longest run of each, at 53, 44 and 18 rounds an epoch.
    FMNIST:
      quick: { task: fashion_mnist, rounds: 530, score_every: 53 }
      cpu: null
      paper: { task: fashion_mnist, rounds: 6466, score_every: 53 }
    CIFAR:
      quick:
        { task: cifar10_alexnet, optimizer.eta: 1.0e-3, clients: 3, rounds: 120, score_every: 12, task.batch_size: 32, task.test_subset: 1000 }
      cpu: ${shared.cpu.CIFAR}
      paper: { task: cifar10_alexnet, optimizer.eta: 1.0e-4, rounds: 12540, score_every: 44 }
    LSTM:
      quick:
        { task: tiny_shakespeare_gru, optimizer.eta: 2.0e-3, clients: 3, rounds: 30, score_every: 3, task.batch_size: 4, task.test_subset: 32 }
      cpu: ${shared.cpu.LSTM}
      paper: { task: tiny_shakespeare_gru, optimizer.eta: 1.0e-3, rounds: 522, score_every: 18 }
  bits:
    quick: &widths
      plain: { scheme: plain }
      "8": { scheme: batchcrypt, scheme.bits: 8 }
      "16": { scheme: batchcrypt, scheme.bits: 16 }
      "32": { scheme: batchcrypt, scheme.bits: 32 }
    cpu: { "16": { scheme: flashe } }
    paper: *widths
columns:
  { rounds: rounds, best accuracy: best_accuracy, least training loss: train_loss, CPU time: process_cpu, wall time: process_wall }
published:
  columns: [best accuracy, least training loss]
  FMNIST/plain: [88.62%, null]
  FMNIST/8: [88.67%, null]
  FMNIST/16: [88.37%, null]
  FMNIST/32: [88.58%, null]
  CIFAR/plain: [73.97%, null]
  CIFAR/8: [71.47%, null]
  CIFAR/16: [74.04%, null]
  CIFAR/32: [73.91%, null]
  LSTM/plain: [null, 0.0357]
  LSTM/8: [null, 0.1359]
  LSTM/16: [null, 0.0335]
  LSTM/32: [null, 0.0386]
plot: { curves: { default: accuracy, LSTM: train_loss } }
notes:
  - quick: &method The codec is real and the sums are clear, as in the paper. Adam steps on the mean gradient, where
      the paper has RMSprop for CIFAR.
    cpu: The sums are FLASHE's, with its codec, since Paillier would take longer than the training.
    paper: *method
  - The paper's curves are not shown, and its text gives their peaks.
left_out:
  quick: most of the training. FMNIST gets ten epochs. The others get small batches on three clients, at a
    higher rate than the paper's.
  cpu: FMNIST, the other widths, and most of the paper's epochs. The recipes are our own.
  paper: null
