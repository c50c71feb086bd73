"""Finds a scheme by name. Each module in `_schemes` holds the scheme that it is named after."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..crypto._errors import ConfigError
from . import _schemes
from ._scheme import Scheme
from ._settings import check_choice, unknown


def names() -> list[str]:
    found = (module.name for module in pkgutil.iter_modules(_schemes.__path__))
    return sorted(name for name in found if not name.startswith("_"))


def find(name: str) -> type[Scheme]:
    check_choice("scheme", name, names())
    return importlib.import_module(f"{_schemes.__name__}.{name}").SCHEME


def build(spec: str | Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> Scheme:
    """A scheme from its name, or from a mapping of `name` and settings."""
    if not isinstance(spec, str | Mapping):
        raise ConfigError(f"scheme must be a name such as 'flashe', not {spec!r}.")
    given = {"name": spec} if isinstance(spec, str) else dict(spec)
    given |= {key.removeprefix("scheme."): value for key, value in (settings or {}).items()}
    kind: Any = find(given.pop("name", ""))
    known = [field.name for field in dataclasses.fields(kind)]
    for key in given:
        if key not in known:
            raise unknown(f"{kind.name} setting", key, known)
    return kind(**{k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()})


def describe(scheme: Any) -> dict[str, Any]:
    """The mapping that `build` takes."""
    return {"name": scheme.name, **dataclasses.asdict(scheme)}
