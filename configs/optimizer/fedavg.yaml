# The mean update, weighted by sample counts.
name: fedavg
