"""The commands of `blindsum`. Each module offers `main(arguments)`, which gives the exit status."""
