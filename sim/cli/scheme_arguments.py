"""Arguments that choose schemes, and other values in Hydra's grammar."""

from collections.abc import Sequence
from typing import Any

from ...crypto.common import ConfigError
from ...strategies.interface import Scheme
from ...strategies.protocol import registry
from ..common import importable_here
from ..config import choices, compose, parse, swept_values


def value_of(text: str) -> Any:
    """The value in KEY=VALUE. A sweep, such as `a,b` or `range(3)`, gives a list."""
    override: Any = parse([text])[0]
    if override.is_interval_sweep() or override.is_delete():
        raise ConfigError(f"{text!r} gives no value. Write a list as KEY=[A,B].")
    if override.is_sweep_override():
        return swept_values(override)
    return override.value()


def chosen_scheme(command: str, arguments: Sequence[str]) -> Scheme:
    usage = f"{command} takes scheme=NAME, and that scheme's settings as scheme.KEY=VALUE"
    settings = {}
    for text in arguments:
        key, equals, _ = text.lstrip("+").partition("=")
        if not equals or key.partition(".")[0] != "scheme":
            raise ConfigError(f"{usage}, not {text!r}.")
        (override,) = parse([text])
        if override.is_sweep_override():
            raise ConfigError(f"{usage}, with one value each.")
        settings[key] = override.value()
    if not {"scheme", "scheme._target_"} & set(settings):
        raise ConfigError(f"{usage}.")
    importable_here()
    scheme = str(settings.pop("scheme", ""))
    spec = compose([f"scheme={scheme}"], {})["scheme"] if scheme in choices("scheme") else scheme
    return registry.build(spec, settings)
