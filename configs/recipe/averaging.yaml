# Clients train locally as the task says, and their models are averaged.
