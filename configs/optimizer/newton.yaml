# A Newton step from the mean gradient and Hessian, for task=logreg.
name: newton
eta: 1.0
