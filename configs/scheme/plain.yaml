# Federated averaging of float32 updates, with no protection.
name: plain
normalise: true # With sparsity, divide a sum by its own contributors. With false, by all clients.
