# The mean update, weighted by sample counts.
name: ${oc.select:task.solver,fedavg} # Unless the task has a solver of its own, as logreg has.
