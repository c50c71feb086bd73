"""What the user has said about a study's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ..interface import DataError
from .read import column_name

_EXAMPLE = "'task.spellings={sex:{m:male,f:female}}'"


def _text(value: Any) -> str:
    """YAML and Hydra have made numbers and flags of some words."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def column_names(given: Any) -> list[str]:
    values = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [column_name(_text(value)) for value in values]


def _spellings(given: Any) -> dict[str, dict[str, str | None]]:
    maps = isinstance(given, Mapping) and all(isinstance(own, Mapping) for own in given.values())
    if not maps or any(isinstance(x, list | dict) for own in given.values() for x in own.values()):
        raise DataError(f"task.spellings must map each column's texts to others, as in {_EXAMPLE}.")
    return {
        column_name(name): {
            column_name(_text(old)): None if new is None else _text(new) for old, new in own.items()
        }
        for name, own in given.items()
    }


def decimal_mark(given: object) -> str | None:
    if given not in (None, "point", "comma"):
        raise DataError(f"decimal must be point or comma, not {given!r:.40}.")
    return {"point": ".", "comma": ","}.get(str(given))


@dataclass(frozen=True)
class Columns:
    """Names and texts are as `column_name` spells them."""

    label: str
    site: str | None
    group: str | None
    ignore: Sequence[str]
    categorical: Sequence[str]
    decimal: str | None
    encoding: str
    names: Sequence[str] = ()  # Of all the columns, for a file with no header.
    spellings: dict[str, dict[str, str | None]] = field(default_factory=dict)
    classes: Sequence[str] = ()  # The label's, if the user has listed them.
    numeric_label: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From the settings of `task=csv`."""
        single = [column_names(settings[key]) for key in ("label", "site", "group")]
        if any(len(given) > 1 for given in single) or not single[0]:
            raise DataError("task.label, task.site and task.group each name one column.")
        site, group = (next(iter(given), None) for given in single[1:])
        return cls(
            single[0][0],
            site,
            group,
            column_names(settings["ignore"]),
            column_names(settings["categorical"]),
            decimal_mark(settings["decimal"]),
            str(settings["encoding"]),
            column_names(settings["columns"]),
            _spellings(settings["spellings"] or {}),
            list(dict.fromkeys(column_names(settings["classes"]))),
        )

    @property
    def keys(self) -> dict[str, str]:
        named = {"label": self.label, "site": self.site, "group": self.group}
        return {role: name for role, name in named.items() if name}
