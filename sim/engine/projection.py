"""What a cipher adds to a round, scaled up from real rounds on a sample of values."""

import math
import statistics
from dataclasses import dataclass, replace

import numpy as np

from ...strategies.interface import Block, PublicParameters, Scheme
from ...strategies.model import Layout
from ..cost import Figures
from .single_round import one_round

BYTES = ("upload_bytes", "download_bytes")
_STAGES = ("encrypt", "decrypt", "aggregate", "offline", "server_offline")


@dataclass(frozen=True)
class Projection:
    """The real round's figures less those of the same round with clear sums."""

    clients: int
    sample: int  # Values that each client really encrypted.
    extra: dict[str, float]
    setup: dict[str, float]

    @classmethod
    def measure(
        cls, scheme: Scheme, terms: PublicParameters, sampled: int, patience: float
    ) -> "Projection":
        """Grow the sample, in whole ciphertexts, until a round takes about `patience` seconds."""
        (block, pace), count = scheme.block(terms) or Block(1, 1), terms.layout.count
        needed = math.ceil(count / block)
        # Small ciphertexts come by the dozen, or a message's header would be scaled up with them.
        blocks = min(math.ceil(0.02 / pace), math.ceil(4096 / block), needed)
        _round(scheme, terms, min(block, count), terms.min_clients)  # Caches and worker processes.
        while True:
            sample = min(blocks * block, count)
            real = _round(scheme, terms, sample, sampled)
            spent = max(in_turns(real["seconds"], sampled), patience / 50)
            if blocks == needed or spent > patience / 2:
                break
            blocks = min(needed, math.ceil(blocks * patience / spent))
        # One short measurement is at the mercy of whatever else the machine does.
        repeats = [
            _round(scheme, terms, sample, sampled) for _ in range(2 * (spent < 2 * patience))
        ]
        clear = _round(scheme, replace(terms, projected=True), sample, sampled)
        return cls.scale_up(scheme, sampled, [real, *repeats], clear, sample, count, block)

    @classmethod
    def scale_up(
        cls,
        scheme: Scheme,
        clients: int,
        real: list[Figures],
        clear: Figures,
        sample: int,
        count: int,
        block: int,
    ) -> "Projection":
        """From rounds on `sample` values to one on `count`, with `block` values a ciphertext."""
        # A cipher's cost goes by ciphertexts, and that of clear sums by values.
        factor = math.ceil(count / block) / math.ceil(sample / block)
        extra = {
            name: (statistics.median(_figure(r, name) for r in real) - _figure(clear, name))
            * factor
            for name in (*BYTES, *_STAGES)
        }
        padding = (factor * sample - count) * _clear_bytes(scheme, clients)
        extra |= {name: extra[name] + padding for name in BYTES}
        setup = {name: spent - clear["setup"][name] for name, spent in real[0]["setup"].items()}
        return cls(clients, sample, extra, setup)

    def add_to(self, figures: Figures, summed: int, fetched: float) -> Figures:
        """`fetched` is how many sums a client opened, on average."""
        times = {"download_bytes": fetched, "decrypt": fetched, "aggregate": summed / self.clients}
        added = {name: value * times.get(name, bool(summed)) for name, value in self.extra.items()}
        seconds = {name: max(x + added.get(name, 0), 0) for name, x in figures["seconds"].items()}
        return (
            figures | {name: figures[name] + added[name] for name in BYTES} | {"seconds": seconds}
        )

    def simulated_seconds(self) -> float:
        """What the cipher adds to a round on this machine, where the clients take turns."""
        return in_turns(self.extra, self.clients)


def in_turns(seconds: dict[str, float], clients: int) -> float:
    """The time of a round's cipher work on one core."""
    once = seconds["decrypt"] + seconds["aggregate"] + seconds["server_offline"]
    return clients * (seconds["encrypt"] + seconds["offline"]) + once


def rough_seconds(scheme: Scheme, terms: PublicParameters, uploads: int) -> float:
    """The cipher's work for so many uploads, at the pace that the scheme declares."""
    block = scheme.block(terms)
    return math.ceil(terms.layout.count / block.values) * block.seconds * uploads if block else 0


def _clear_bytes(scheme: Scheme, clients: int) -> float:
    return (scheme.sum_bits(clients) or 0) / 8


def _figure(figures: Figures, name: str) -> float:
    return figures[name] if name in BYTES else figures["seconds"][name]


def _round(scheme: Scheme, terms: PublicParameters, count: int, sampled: int) -> Figures:
    update = {"sample": np.random.default_rng(0).standard_normal(count, np.float32)}
    terms = replace(terms, layout=Layout.of(update))
    everyone = terms.clients
    absent = range(sampled, everyone)
    return one_round(scheme, terms, [update] * everyone, [1] * everyone, absent)[2]
