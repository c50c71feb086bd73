# Federated averaging of float32 updates, with no protection.
name: plain
