# @package _global_
# What the FLHHE paper's experiments have in common.
shared:
  settings: { task: mnist, rounds: 1 }
  schemes:
    plain: { scheme: plain }
    ckks: { scheme: ckks }
    flhhe: { scheme: flhhe, scheme.workers: 1 }
  names: The paper's HE is ckks, and its HHE is flhhe. Both have our own, smaller parameters.
