"""The networks of the built-in tasks."""

from .networks import NextCharacter, Sentiment, alexnet, femnist_cnn, mlp, resnet20

__all__ = ["NextCharacter", "Sentiment", "alexnet", "femnist_cnn", "mlp", "resnet20"]
