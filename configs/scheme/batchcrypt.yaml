# Analytic clipping, and batches of values under Paillier.
name: batchcrypt
bits: 16
key_bits: 2048
advance_scaling: true # With false, a sum that overflows saturates.
workers: 1 # Threads on each client, or null for all cores.
