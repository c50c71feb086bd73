# Each client minimises its own loss.
name: fedavg
