# BFV on the codec's integers.
name: bfv
bits: 16
params: smallest # Or paper, for the FLASHE paper's.
batched: true # With false and params=paper, each value takes a ciphertext.
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
