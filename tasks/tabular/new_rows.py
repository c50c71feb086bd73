"""Whether new rows fit the columns that a model was trained on. Each check yields its findings."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from .cells import DATES, is_date, is_number, quoted
from .encoding import ColumnEncoding
from .read import column_name
from .sites import hint

_LISTED = 10  # Unseen categories.


def prediction_columns(classes: Iterable[str]) -> list[str]:
    return ["prediction", *(f"probability_{name}" for name in classes)]


def misnamed(names: Collection[str], needed: Iterable[str], added: Iterable[str]) -> Iterator[str]:
    """A table's `names` must hold those that are `needed`, and none that are to be `added`."""
    for name in needed:
        if name not in names:
            yield f"the model needs a column {name!r}. {hint(name, names)}"
    for name in added:
        if column_name(name) in names:
            yield f"it has a column {name!r} already. Rename it."


def mistyped(typed: Any, name: str, ours: str | None, lenient: bool) -> Iterator[str]:
    """For a column that the model had as numbers or dates.

    Args:
        ours: The model's unit. Release 0.1 did not record it.
        lenient: Whether 72 may stand for 72 kg and the reverse, and a day's number for a date.
    """
    column, theirs = typed[name], typed.attrs["units"].get(name, "")
    if column.dtype == object:
        kind, fits = ("date", is_date(column)) if ours == DATES else ("number", is_number(column))
        if fits.all():
            yield f"column {name!r} has an impossible date, or dates in several forms. Correct it."
        else:
            odd = column[fits.index[~fits]]
            yield f"{quoted(odd)} is not a {kind}. Correct it or leave it empty."
        return
    unlike = not lenient or (ours and theirs) or "%" in (ours, theirs) or theirs == DATES
    if ours not in (None, theirs) and unlike and column.count():
        yield (
            f"column {name!r} is in {theirs or 'plain numbers'}, and the model's was in "
            f"{ours or 'plain numbers'}. Make them alike."
        )


def unseen(texts: Any, known: Collection[str]) -> Iterator[str]:
    """An empty text stands for a missing value."""
    if len(odd := texts[~texts.isin(known)]):
        counts = odd.value_counts()
        listed = ", ".join(f"{x or '(missing)'!r:.40} ({n})" for x, n in counts[:_LISTED].items())
        yield (
            f"Column {texts.name!r} has unseen categories in {len(odd):,} row(s), first in row "
            f"{odd.index[0]}: {listed}{' and others' * (len(counts) > _LISTED)}. The model has "
            "learnt nothing about them."
        )


def doubts(encoding: ColumnEncoding, rows: Any, origin: str) -> Iterator[str]:
    """Where rows differ from those of `origin`, from which the encoding came."""
    for name, known in encoding.categories.items():
        yield from unseen(rows[name].astype(object).fillna(""), known)
    for name, (mean, spread) in encoding.scales.items():
        if name not in encoding.flagged and len(gaps := rows.index[rows[name].isna()]):
            yield (
                f"Column {name!r} is empty in {len(gaps):,} row(s), first in row {gaps[0]}. They "
                f"take {origin}'s mean."
            )
        if len(far := rows.index[(rows[name] - mean).abs() > 20 * spread]):
            yield (
                f"Column {name!r} is over 20 deviations from {origin}'s mean in {len(far):,} "
                f"row(s), first in row {far[0]}. Check its unit and its decimal mark."
            )
