# Paillier on the codec's integers.
name: paillier
bits: 16
key_bits: 2048
params: smallest # Or paper, for the FLASHE paper's.
batched: true # Pack values. With false, each takes a ciphertext, which allows sparsity.
workers: 1 # Threads on each client, or null for all cores.
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
normalise: false # With sparsity, true divides a sum by its own contributors, as FLASHE's paper does.
