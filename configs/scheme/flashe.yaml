# Masks from AES-256, under a key that the clients share.
name: flashe
bits: 16
masking: null # double, single or adaptive. By default double, and with sparsity adaptive.
precompute: true # A long-lived client makes its next masks while it waits.
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
normalise: false # With sparsity, true divides a sum by its own contributors, as FLASHE's paper does.
