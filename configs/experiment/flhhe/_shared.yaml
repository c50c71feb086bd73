# @package _global_
# What the FLHHE paper's experiments have in common.
shared:
  settings: { task: mnist, rounds: 1 }
  schemes: &schemes
    plain: { scheme: plain }
    ckks: { scheme: ckks }
    flhhe: { scheme: flhhe, scheme.workers: 1 }
  both_outputs:
    <<: *schemes
    flhhe-ckks: { scheme: flhhe, scheme.workers: 1, scheme.output: ckks }
  names: The paper's HE is ckks, and its HHE is flhhe. Both have our own, smaller parameters.
  outputs: >-
    The paper's HE is ckks, and its HHE is flhhe-ckks, which is scheme.output=ckks. flhhe stays in
    BFV. All have our own parameters.
