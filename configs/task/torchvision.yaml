# Any of torchvision's classification sets and models.
name: torchvision
dataset: CIFAR10 # A class in torchvision.datasets. With ImageFolder, your own images.
model: resnet18 # A name from torchvision.models. It starts from random weights.
root: null # The set's folder, as torchvision takes it. By default, that of all data sets.
options: {} # Further arguments of the set's class: +task.options.split=letters
size: null # The side to which images are scaled. By default their own, or 224.
augment: false
download: true
subset: null
test_subset: null
optimizer: sgd
lr: 0.01
momentum: 0.9
weight_decay: 0.0
batch_size: 32
epochs: 1
steps: null
threads: 1
