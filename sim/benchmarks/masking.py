"""FLASHE's single and double masking as clients drop out, beside the paper's Theorem 2."""

from collections import Counter
from functools import partial

import numpy as np

from ...crypto.common import new_key
from ...crypto.encoding import PIECE, Ring, join, split
from ...crypto.masking import Census, Masks, expected_masks, terms
from ..common import interleave
from ..reporting import Column, Table

_RATES = np.arange(10) / 10


def _client(masks: Masks, slots: list[int], ring: Ring) -> None:
    """One client's cipher work in a round. The time to open a sum is the same for any bytes."""
    payload = masks.encrypt(split(np.zeros(ring.count, ring.signed)), slots[0], ring)
    join(masks.decrypt(payload, slots, ring))


def _crossing(ratios: list[float]) -> str:
    """Where double masking first costs more, by linear interpolation."""
    excess = np.subtract(ratios, 1)
    if excess[0] > 0 or excess.max() <= 0:
        return "none"
    after = int(np.argmax(excess > 0))
    return f"{np.interp(0, excess[after - 1 : after + 1], _RATES[after - 1 : after + 1]):.2f}"


def _sweep(clients: int, draws: int, ring: Ring) -> Table:
    rng, key = np.random.default_rng(0), new_key()
    kinds = {"single": Masks(key, bytes(8), False), "double": Masks(key, bytes(8), True)}
    rows, ratios = [], []
    for rate in _RATES:
        made: Counter[str] = Counter()
        cases = {}
        for draw in range(draws):
            slots = rng.permutation(clients)[: round(clients * (1 - rate))].tolist()
            choice = "double" if Census.dense(slots, 1).prefers_double() else "single"
            for name, masks in [*kinds.items(), ("adaptive", kinds[choice])]:
                made[name] += len(terms(slots[:1], masks.double) + terms(slots, masks.double))
            for name, masks in kinds.items():
                cases[f"{name} {draw}"] = partial(_client, masks, slots, ring)
        taken = interleave(cases, 3)
        seconds = {name: sum(taken[f"{name} {draw}"] for draw in range(draws)) for name in kinds}
        ratios.append(seconds["double"] / seconds["single"])
        single, double = expected_masks(clients, rate)
        counts = made["single"] / draws, single, made["double"] / draws, double
        rows.append([rate, *counts, made["adaptive"] / draws, ratios[-1]])
    titles = ("dropout", "single", "theorem", "double", "theorem", "adaptive")
    return Table(
        f"Masks that one of {clients} clients makes in a round, over {draws} sets of dropouts",
        [*(Column(title, "{:.1f}") for title in titles), Column("double / single time", "{:.2f}")],
        rows,
        [f"The measured times cross at a dropout of {_crossing(ratios)}."],
    )


def run(quick: bool = False) -> list[Table]:
    if quick:
        return [_sweep(20, 1, Ring(21, PIECE))]
    return [_sweep(clients, 20, Ring(23, 2 * PIECE)) for clients in (20, 40, 80)]
