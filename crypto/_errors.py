"""The errors that bad input raises. Each message names the cause and never holds a secret."""


class InputError(ValueError):
    """Something that a caller supplied cannot be used."""


class ConfigError(InputError):
    """A setting is invalid, or cannot work with another."""


class MessageError(InputError):
    """Bytes from another party are short, foreign, duplicate or stale."""
