# @package _global_
# The ids that two parties have in common, found by RSA blind signatures.
defaults:
  - override /scheme: paillier

clients: 2
min_clients: 2
rounds: 1
task:
  name: psi
  guest: null # One party's file. With no files, a built-in example.
  host: null # The file of the party that signs.
  id: id # The column that both files have.
  ignore: [] # Columns to leave unread.
  decimal: null # point or comma, for a file that does not show which.
  encoding: cp1252 # For a file that is not Unicode.
