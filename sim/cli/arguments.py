"""Arguments of the commands that take names or folders, and a few options."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ...crypto.common import ConfigError
from ...strategies.common import unknown


def whole_number(options: Mapping[str, Any], key: str) -> int | None:
    if key in options and not (options[key].isascii() and options[key].isdigit()):
        raise ConfigError(f"{key} must be a whole number, not {options[key]!r}.")
    return int(options[key]) if key in options else None


def words_and_options(
    arguments: Sequence[str], known: Sequence[str]
) -> tuple[list[str], dict[str, Any]]:
    """A sweep's folders have '=' in their names, so a folder on disk counts as a word."""
    words, options = [], {}
    for text in arguments:
        key, equals, value = text.partition("=")
        # Path.is_dir would raise for a value that is too long for a name.
        if not equals or os.path.isdir(text) or "/" in key:  # noqa: PTH112
            words.append(text)
        elif key not in known:
            raise unknown("setting", key, known)
        else:
            options[key] = value
    if "target" in options:
        try:
            options["target"] = float(options["target"])
        except ValueError:
            raise ConfigError("target must be an accuracy from 0 to 1, such as 0.85.") from None
    return words, options
