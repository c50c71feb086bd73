# Uploads under Rubato, transciphered into BFV by the server.
name: flhhe
workers: null # Processes for the server's offline work, or null for all cores.
clip: null # Clip each value to this magnitude.
clip_sigmas: null # Clip each tensor to this multiple of its RMS.
