"""The originals above what each view gave."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..reporting import literal

COLUMNS = 8
_CELL, _LABELS, _FOOT = 0.42, 3.3, 0.4  # Inches.
_NOTE = (
    "Each guess is the closest to the original above it. A green frame marks one that counts as\n"
    "recovered. This picture holds training data. A method that fails proves nothing."
)


class Strip(NamedTuple):
    label: str
    rows: Tensor
    recovered: Sequence[bool] = ()


def _pixels(row: Tensor) -> np.ndarray:
    """A table's row becomes a bar, with a stripe for each value."""
    values = row.cpu().double().numpy()
    values = (values - values.min()) / (np.ptp(values) or 1)
    if values.ndim == 3 and 3 in (values.shape[0], values.shape[2]):
        return values if values.shape[2] == 3 else values.transpose(1, 2, 0)
    if values.ndim > 1:
        return values.reshape(-1, values.squeeze().shape[-1] if values.size > 1 else 1)
    side = math.isqrt(len(values))
    return values.reshape(side if side >= 8 and side**2 == len(values) else 1, -1)


def draw(strips: Sequence[Strip]) -> bytes:
    from matplotlib.figure import Figure  # Slow to import.
    from matplotlib.patches import Rectangle

    width, height = _LABELS + COLUMNS * _CELL, len(strips) * _CELL + _FOOT
    figure, image = Figure(figsize=(width, height)), io.BytesIO()
    axes = figure.add_axes((0, 0, 1, 1))
    for place, strip in enumerate(strips):
        top, side = place * _CELL + 0.03, _CELL - 0.06
        style = {"size": 8, "weight": "normal" if strip.recovered else "bold", "va": "center"}
        axes.text(_LABELS - 0.1, top + side / 2, literal(strip.label), style, ha="right")
        for column, row in enumerate(strip.rows[:COLUMNS]):
            left = _LABELS + column * _CELL
            extent = left, left + side, top + side, top
            axes.imshow(
                _pixels(row), "gray", vmin=0, vmax=1, interpolation="nearest", extent=extent
            )
            if strip.recovered and strip.recovered[column]:
                axes.add_patch(Rectangle((left, top), side, side, fill=False, ec="#2da44e", lw=2))
    axes.text(width / 2, height - _FOOT / 2, _NOTE, size=7, ha="center", va="center")
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="auto")
    axes.set_axis_off()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
