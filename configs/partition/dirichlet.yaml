# Each label is shared out by a Dirichlet draw. A smaller alpha gives more skew.
name: dirichlet
alpha: 0.5
