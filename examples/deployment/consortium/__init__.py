"""A Flower app whose sites train softmax regression. Every message starts a process on a
SuperNode, so it imports no more than NumPy for the model.
"""
