"""Finds texts in a column that may be one category, spelt in two ways."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping

_YES, _NO = {"yes", "y", "true", "t", "1"}, {"no", "n", "false", "f", "0"}


def _bare(text: str) -> str:
    """Signs stay, since they tell A+ from A- and <5 from >5."""
    letters = "".join(
        c for c in unicodedata.normalize("NFD", text) if not "\u0300" <= c <= "\u036f"
    )
    return re.sub(r"(?<=[^\W\d])[-_ ]+(?=[^\W\d])| +", "", letters.strip(".,;:!'\" "))


def alike(holders: Mapping[str, int], sites: int) -> Iterator[tuple[str, str]]:
    """Pairs of a text and the one that it may stand for. `holders` counts each text's sites."""
    bare = {text: _bare(text) for text in holders}
    flags = {*bare.values()} <= _YES | _NO
    for one, other in itertools.combinations(sorted(holders, key=lambda x: (len(bare[x]), x)), 2):
        short, long = bare[one], bare[other]
        if short == long:
            yield (other, one) if holders[one] >= holders[other] else (one, other)
        elif flags:
            if (short in _YES) == (long in _YES):
                yield one, other
        elif short.isalpha() and other.isalpha() and long.startswith(short):
            # "no" and "normal" are two answers if one site has both.
            apart = holders[one] + holders[other] <= sites
            if len(long) >= len(short) + 2 and len({*long}) > 1 and (len(short) == 1 or apart):
                yield one, other


def setting(column: str, pairs: Mapping[str, str]) -> str:
    """`task.spellings` for the command line, or for a YAML file where Hydra's grammar ends."""
    if all(re.fullmatch(r"[a-z0-9_./+-]+", x) for x in [column, *pairs, *pairs.values()]):
        return f"'task.spellings={{{column}:{{{','.join(map(':'.join, pairs.items()))}}}}}'"
    return f"spellings: { {column: dict(pairs)} } in the task's YAML file"
