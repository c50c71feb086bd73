"""The committee scheme: whole rounds beside SecAgg+, its upload, and one client's cost."""

import numpy as np

from ..engine import median_rounds, random_updates, timed_round
from ..reporting import Column, Table

_MEMBERS = 30


def _beside_secagg(clients: int, values: int, members: int, dropping: int, repeats: int) -> list:
    threshold, updates = 2 * members // 3 + 1, random_updates(clients, values)
    ours = {"name": "committee", "members": members}
    # An even number of shares is allowed only where every client has one.
    theirs = {"name": "secaggplus", "shares": members | 1, "threshold": threshold}
    rounds = median_rounds([ours, theirs], updates, repeats, range(dropping))
    own, peer = (sum((timed.usage.cpu or {}).values()) for timed in rounds)
    uploads = [timed.figures["upload_bytes"] for timed in rounds]
    case = [clients, values, f"{threshold} of {members}", dropping]
    return [*case, own, peer, peer / own, uploads[1] / uploads[0]]


def _one_client(clients: int, values: int) -> list:
    timed = timed_round({"name": "committee", "members": _MEMBERS}, random_updates(clients, values))
    seconds = np.zeros((2, clients))
    for (party, name), value in (timed.usage.cpu or {}).items():
        if party >= 0 and name != "train":
            seconds[int(name == "aggregate"), party] += value
    own, serving = 1e3 * seconds
    members = min(clients, _MEMBERS)
    costs = [
        np.median(own),
        np.median(serving[serving > 0]),
        timed.figures["upload_bytes"] / values,
    ]
    return [clients, values, members, *costs]


def run(quick: bool = False) -> list[Table]:
    for name in ("committee", "secaggplus"):
        timed_round({"name": name}, random_updates(5, 100))  # Imports and compilation.
    rounds = [(10, 1_200_000, 10, 0, 5), (100, 100_000, 31, 10, 1)]
    sizes = [(10, 10**6), (100, 10**6), (10, 10**5), (100, 10**5), (1000, 10**5)]
    if quick:
        rounds, sizes = [(6, 20_000, 5, 1, 1)], [(5, 20_000), (40, 2000)]
    case = [Column("clients", "{:,}"), Column("values", "{:,}")]
    return [
        Table(
            "Whole rounds beside Flower's SecAgg+",
            [
                *(*case, Column("members"), Column("drop out", "{}")),
                *(Column("committee, CPU s", "{:.2f}"), Column("SecAgg+, CPU s", "{:.2f}")),
                *(Column("times less", "{:.1f}"), Column("times less upload", "{:.2f}")),
            ],
            [_beside_secagg(*settings) for settings in rounds],
            [
                "CPU time is all that every party does but train, with every message and Flower's "
                "serialisation. SecAgg+ has as many shares as the committee has members."
            ],
        ),
        Table(
            "One client in a round, at 16 bits",
            [
                *(*case, Column("members", "{}"), Column("a client, CPU ms", "{:.1f}")),
                *(Column("a member adds, CPU ms", "{:.1f}"), Column("bytes a value up", "{:.2f}")),
            ],
            [_one_client(*size) for size in sizes],
            [
                "These are medians over the clients in a first round, which includes agreeing "
                "keys with the members. Bytes are those of whole messages, shares included."
            ],
        ),
    ]
