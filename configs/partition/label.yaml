# Each client holds rows of a few labels only.
name: label
labels: 2
