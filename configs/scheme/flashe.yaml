# Masks from AES-256, under a key that the clients share.
name: flashe
bits: 16
masking: double # Or single.
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
