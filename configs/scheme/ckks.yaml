# CKKS on scaled reals.
name: ckks
params: smallest # Or paper, for the FLASHE paper's.
batched: true # With false and params=paper, each value takes a ciphertext.
ring: null # With primes and scale_bits, parameters of your own.
primes: null
scale_bits: null
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
