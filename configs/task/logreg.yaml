# @package _global_
# Logistic regression by Newton-Raphson, on rows that clients generate. Needs no download.
defaults:
  - override /optimizer: newton

task:
  name: logreg
  rows: 100000 # Over all the clients. Falkor's paper has 50000000.
  features: 100
  penalty: 1.0 # On the squared weights: scikit-learn's 1 / C.
