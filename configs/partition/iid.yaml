# Equal shares of shuffled rows.
name: iid
