"""Differential privacy under the sum: the noise that is opened, an audit, and a client's cost."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import beta

from ...strategies.interface import PublicParameters, RoundId
from ...strategies.model import Layout
from ...strategies.privacy import Privacy
from ...strategies.protocol import registry
from ...strategies.transforms import NoisyCodec
from ..engine import secure_mean
from ..reporting import Column, Table

_DELTA, _CLIENTS = 1e-5, 10
_DOUBT = 0.01  # The chance that an audit's bound is too high.


def _settings(epsilon: float = 8, **more: Any) -> dict[str, Any]:
    return {"unit": "client", "epsilon": epsilon, "delta": _DELTA, "clip": 1.0, **more}


def _updates(values: int) -> np.ndarray:
    """Twice as long as the clip."""
    updates = np.random.default_rng(0).standard_normal((_CLIENTS, values), np.float32)
    return 2 * updates / np.linalg.norm(updates, axis=1, keepdims=True)


def _variance(scheme: str, honest: int, dropping: int, values: int) -> list:
    updates, summed = _updates(values), _CLIENTS - dropping
    result = secure_mean(updates, scheme, drop=range(dropping), privacy=_settings(honest=honest))
    assert result.privacy
    measured = float(np.var(result.value * summed - updates[dropping:].sum(0) / 2))
    accounted = result.privacy["noise_multiplier"] ** 2 * summed / honest
    return [scheme, honest, dropping, accounted, measured, measured / accounted]


def _lower_bound(present: Sequence[bool], guessed: Sequence[bool]) -> float:
    """The least epsilon that explains these guesses, by Clopper-Pearson intervals."""
    truth, guess = np.array(present), np.array(guessed)
    hits, alarms = int((truth & guess).sum()), int((~truth & guess).sum())
    least = beta.ppf(_DOUBT / 2, hits, truth.sum() - hits + 1) if hits else 0
    most = beta.ppf(1 - _DOUBT / 2, alarms + 1, (~truth).sum() - alarms)
    return math.log((least - _DELTA) / most) if least - _DELTA > most else 0.0


def _audit(claim: float, cut: int, clients: int, rounds: int) -> list:
    """Each client sends a canary on a coordinate of its own, or zeros. The sum betrays which."""
    calibrated = Privacy("client", claim, _DELTA).calibrated(1)
    deviation = calibrated.multiplier / cut
    settings = _settings(replace(calibrated, multiplier=deviation).spent(1))
    threshold, random = max(0.5, 1.5 * deviation), np.random.default_rng(0)
    present, guessed = [], []
    for _ in range(rounds):
        sent = random.random(clients) < 0.5
        total = clients * secure_mean(np.diag(5.0 * sent), privacy=settings).value
        present += sent.tolist()
        guessed += (total > threshold).tolist()
    noise = "as calibrated" if cut == 1 else f"cut {cut} times"
    return [noise, claim, len(present), _lower_bound(present, guessed)]


def _cost(values: int, repeats: int) -> list:
    updates, privacy = _updates(values), Privacy("client", 8).calibrated(1, _CLIENTS)
    terms = PublicParameters(Layout.of({"w": updates[0]}), _CLIENTS, privacy=privacy)
    codec, turn = NoisyCodec.of(registry.build("flashe"), terms, _CLIENTS), RoundId(1, "train", 0)
    turns = []
    for _ in range(repeats):
        start = time.process_time()
        pieces = list(codec.encode(updates[0], turn, np.dtype(np.int32)))
        middle = time.process_time()
        codec.decode(pieces, 1, turn, None)
        end = time.process_time()
        np.random.default_rng().poisson(codec.mechanism.variance / _CLIENTS / 2, 2 * values)
        turns.append((middle - start, end - middle, time.process_time() - end))
    upload = secure_mean(updates, privacy=_settings()).upload_bytes
    return [values, upload / values, *map(statistics.median, zip(*turns, strict=True))]


def run(quick: bool = False) -> list[Table]:
    values, claim, canaries = (20_000, 1, (100, 5)) if quick else (10**6, 4, (100, 20))
    cases = [("flashe", 10, 0), ("flashe", 7, 0), ("flashe", 7, 3), ("committee", 7, 2)]
    return [
        Table(
            f"The variance of the opened sum of {_CLIENTS} clients' {values:,} values",
            [
                *(Column("scheme"), Column("honest", "{}"), Column("drop out", "{}")),
                *(Column(title, "{:.4f}") for title in ("accounted", "measured", "ratio")),
            ],
            [_variance(*case, values) for case in cases[2 * quick : 4 - quick]],
            ["Each client in a sum adds the accountant's variance over privacy.honest."],
        ),
        Table(
            "An audit with canaries, under flashe",
            [
                *(Column("noise"), Column("claimed epsilon", "{:g}"), Column("canaries", "{:,}")),
                Column("lower bound", "{:.2f}"),
            ],
            [_audit(claim, cut, *canaries) for cut in (1, 10)],
            [f"The bound has {1 - _DOUBT:.0%} confidence, for independent canaries."],
        ),
        Table(
            f"One of {_CLIENTS} clients under flashe",
            [
                *(Column("values", "{:,}"), Column("bytes a value up", "{:.3f}")),
                *(Column(f"{x}, CPU s", "{:.3f}") for x in ("stages", "inverse", "NumPy's noise")),
            ],
            [_cost(values, 1 if quick else 9)],
            [
                "The stages clip, rotate, round and add noise. NumPy's noise is two Poisson draws "
                "a value from its default generator, which is not cryptographic."
            ],
        ),
    ]
