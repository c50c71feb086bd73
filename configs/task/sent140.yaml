# @package _global_
# The sentiment of tweets by user, with the BiLSTM of the Falkor paper.
defaults:
  - override /partition: natural

clients: 1000
task:
  name: sent140
  width: null # Of the word vectors. By default 100, or 25 if only the GloVe subset is there.
  min_tweets: 1 # Leave out users with fewer. The paper has 31.
  download: true
  subset: null
  test_subset: null
  validation: false
  optimizer: adam
  lr: 1.0e-3
  momentum: 0.0
  weight_decay: 0.0
  batch_size: 512
  epochs: 1
  steps: null
  cycle: null
  max_grad_norm: null
  precision: float32
  threads: 1
