# The codec with no cipher.
name: quantized
bits: 16
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
normalise: true # With sparsity, divide a sum by its own contributors. With false, by all clients.
