# Uploads under Rubato, transciphered into BFV or CKKS by the server.
name: flhhe
output: bfv # Or ckks, the paper's whole pipeline, with SlotToCoeff and HalfBoot.
small_ring: null # For tests, a smaller ring such as 1024. It needs insecure=true.
workers: null # Processes for the server's work. Null is all cores under bfv, and one under ckks.
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
