"""Bytes, times and money as a person reads them."""

import math
import statistics
from collections.abc import Callable


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale * 0.9995:
            return f"{_three(count / scale)} {unit}"
    return f"{count:.0f} B"


def seconds(value: float) -> str:
    if not value:
        return "-"
    for unit, scale in (("h", 3600), ("min", 60)):
        if value >= 3 * scale:
            return f"{_three(value / scale)} {unit}"
    return f"{_three(value)} s" if value >= 0.9995 else f"{_three(value * 1e3)} ms"


def money(usd: float) -> str:
    return (
        f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.{1 - math.floor(math.log10(usd))}f}"
    )


def percent(share: float) -> str:
    """A user's target, with all the digits that they gave."""
    return f"{share * 100:.10g}%"


def _three(number: float) -> str:
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f}"


def in_one_unit(style: object, numbers: list[float]) -> tuple[str, Callable[[float], str]] | None:
    """For a column whose header has the unit: that unit, and how its bare numbers read."""
    if isinstance(style, str) and style.endswith("%}"):
        return "%", lambda share: style.format(share).removesuffix("%")
    if style is money:
        return "$", lambda usd: money(usd).removeprefix("$")
    if style is not size and style is not seconds:
        return None
    units = (
        {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
        if style is size
        else {"ms": 1e-3, "s": 1, "h": 3600}
    )
    typical = statistics.median([x for x in numbers if x] or [0])
    unit = max(
        (u for u in units if units[u] <= typical), key=units.__getitem__, default=next(iter(units))
    )

    def write(value: float) -> str:
        scaled = value / units[unit]
        return f"{scaled:,.{max(2 - math.floor(math.log10(scaled)), 0)}f}" if scaled > 0 else "0"

    return unit, write
