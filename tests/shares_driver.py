"""All the roles of a computation on shares, in one process."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from blindsum.crypto.aes import SEED_BYTES, Stream
from blindsum.crypto.mpc import Mean, Quotients, bits_for, wide
from blindsum.crypto.mpc.protocol import Computation, ShareServer, combine, deal, is_last, result


@dataclass(frozen=True)
class Outcome:
    step: np.ndarray
    states: list[bytes | None] = field(repr=False)
    kept: np.ndarray  # What the servers' hidden shares add up to.
    exchanges: int  # Answers that each server gave.
    server_bytes: int  # Between the servers and the coordinator, both ways.
    dealer_bytes: int  # Out of the dealer. A relay carries them a second time.


def split(total: np.ndarray, servers: int) -> list[np.ndarray]:
    """Random additive shares of integers."""
    stream = Stream(secrets.token_bytes(SEED_BYTES))
    shares = [stream.read(total.size) for _ in range(servers - 1)]
    return [*shares, total.astype(np.uint64) - sum(shares)]


def run(
    job: Computation,
    shares: Sequence[np.ndarray],
    states: Sequence[bytes | None] | None = None,
    *,
    rate: float = 1.0,
    noise: float = 0.0,
) -> Outcome:
    """One round, with a server for each share. `states` are those of the last outcome."""
    nonce = secrets.token_bytes(16)
    material, promised = deal(job, nonce, len(shares))
    servers = [
        ShareServer(job, nonce, *own, rate=rate, noise=noise)
        for own in zip(material, shares, states or [None] * len(shares), strict=True)
    ]
    opened, exchanges, traffic = b"", 0, 0
    while not opened or not is_last(opened):
        answers = [server.step(opened) for server in servers]
        traffic += len(opened) * len(servers) + sum(map(len, answers))
        opened, exchanges = combine(answers), exchanges + 1
    assert exchanges == promised
    step, states = result(job, nonce, opened, rate=rate), [s.state for s in servers]
    return Outcome(
        step, states, sum(s.kept for s in servers), exchanges, traffic, sum(map(len, material))
    )


def divided(job: Quotients, rows, servers: int = 3) -> Outcome:
    """The division of these clients' encoded rows."""
    total = wide.add(*rows)
    shares = [[secrets.randbelow(wide.RING) for _ in total] for _ in range(servers - 1)]
    shares.append(wide.add(total, *([-number for number in share] for share in shares)))
    return run(job, [wide.to_limbs(share) for share in shares])


def summed(job: Mean, updates, weights) -> np.ndarray:
    """What a `Mean` takes shares of: the weighted sums, and the factors from the division."""
    division = Quotients(0, 0, len(weights), job.max_weight, bounded=True)
    factors = divided(division, [division.encode(weight, []) for weight in weights]).kept
    levels = 2.0 ** (60 - bits_for(job.max_weight))
    levels /= (
        job.limit if job.buffers is None else np.where(job.buffers, job.buffer_limit, job.limit)
    )
    words = [
        np.rint(u * w * levels).astype(np.int64) for u, w in zip(updates, weights, strict=True)
    ]
    return np.concatenate([sum(words).view(np.uint64), factors])
