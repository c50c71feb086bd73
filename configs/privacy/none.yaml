# No noise: the mean is exact, and may give away training data.
unit: null
