# Masks for several servers, which compute the model's step on secret shares.
name: falkor
servers: 3
open_sum: false # Cheaper: open the sum and the sample count, and go on in the clear.
bits: 64 # The ring. A narrower one needs open_sum and max_weight.
noise: 0.0 # The standard deviation of Gaussian noise on the step.
clip: null # Clip each value to this magnitude. By default 16, or less where optimizer.tau needs it.
buffer_clip: 4096.0 # The same for buffers, such as BatchNorm's statistics.
max_weight: null # The most that a round's sample counts sum to. By default 2**27.
max_rounds: 1024 # The rounds that FedAdagrad's sum of squares has room for.
condition: 1.0e+4 # The greatest condition number that a Newton step must cope with.
norm_bound: null # Leave out each update whose L2 norm is over this. The servers check it on shares.
weight_cap: null # With norm_bound: the most that one client's sample count weighs.
funnel_leaves: 0 # Add the uploads in a tree of helper nodes with so many leaves, not in the coordinator.
funnel_fan_in: 2 # The children of each other node of that tree.
