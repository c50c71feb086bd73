# Federated averaging of float32 updates, with no protection.
name: plain
normalise: false # With sparsity, true divides a sum by its own contributors, as FLASHE's paper does.
