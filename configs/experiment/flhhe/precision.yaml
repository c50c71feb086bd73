# @package _global_
# The error in the first round's mean, and the memory that it takes.
defaults: [/experiment/flhhe/_shared, _self_]
kind: mean
settings: ${shared.settings}
rows: { scheme: "${shared.both_outputs}" }
columns:
  largest error: absolute_error
  over the range: relative_error
  its RMS: rms_error
  its bound: error_bound
  peak memory: peak_bytes
notes:
  - ${shared.outputs}
  - The range is the clients' weighted mean of a tensor's largest magnitude.
  - The memory is that of one process with the dealer, the server and all clients in it. The paper gives neither figure, and its machine has 128 GB.
