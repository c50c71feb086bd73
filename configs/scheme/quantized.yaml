# The codec with no cipher.
name: quantized
bits: 16
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
normalise: false # With sparsity, true divides a sum by its own contributors, as FLASHE's paper does.
