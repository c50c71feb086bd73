"""How the lines of a chart are told apart. A scheme has one colour in every chart."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

_MARKERS = "osh^vPp*<>"  # Crosses and diamonds have a meaning of their own.
_LINES = ("-", "--", ":", "-.")
# The baselines are grey. The others are Okabe and Ito's colours and Tol's, for colour blindness.
_SCHEMES = {
    "plain": ("#000000", "o"),
    "quantized": ("#999999", "h"),
    "flashe": ("#0072b2", "s"),
    "committee": ("#009e73", "^"),
    "falkor": ("#d55e00", "v"),
    "ckks": ("#cc79a7", "P"),
    "bfv": ("#e69f00", "p"),
    "paillier": ("#882255", "<"),
    "batchcrypt": ("#56b4e9", ">"),
    "flhhe": ("#332288", "*"),
    "secaggplus": ("#999933", "H"),
}
_OWN = ("#117733", "#aa4499", "#44aa99", "#cc3311", "#8c564b", "#6699cc", "#ee3377")


class Look(NamedTuple):
    color: str
    marker: str
    linestyle: str


def looks(schemes: Mapping[str, str | None]) -> dict[str, Look]:
    """By label. Where no scheme is given for it, a label may start with a built-in one's name."""
    first_words = {label: re.split(r"\W", label.lower())[0] for label in schemes}
    if set(first_words.values()) <= set(_SCHEMES):
        schemes = {label: scheme or first_words[label] for label, scheme in schemes.items()}
    found, seen = {}, Counter[str]()
    for index, (label, scheme) in enumerate(schemes.items()):
        if scheme is None:
            lap = index // 10  # Matplotlib's colours repeat after ten.
            found[label] = Look(f"C{index}", _MARKERS[(index + lap) % 10], _LINES[lap % 4])
            continue
        own, variant = zlib.crc32(scheme.encode(errors="replace")), seen[scheme]
        color, marker = _SCHEMES.get(scheme, (_OWN[own % len(_OWN)], _MARKERS[own % 10]))
        # A variant may be a single point, which has no dashes to tell it by.
        markers = [*dict.fromkeys(marker + "^svPo*<>p")]
        found[label] = Look(color, markers[variant % len(markers)], _LINES[variant % 4])
        seen[scheme] += 1
    return found
