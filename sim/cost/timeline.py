"""How long a measured round would take on a network, and what it would cost.

Sites compute side by side. Transfers share the server's link fairly, each up to its own site's
bandwidth. Every exchange waits for its slowest client.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .network import Network

Vector = NDArray[np.float64]
_BYTES_PER_MBIT = 125_000
# What a client's round consists of. The server's own work is part of the client's idle time.
STAGES = ("download", "decrypt", "train", "encrypt", "upload", "other", "idle")


def transfers(starts: Vector, size: float, caps: Vector, shared: float) -> Vector:
    """When each flow of `size` bytes ends, under max-min fair sharing of one link."""
    left, ends = np.full(len(starts), float(size)), starts.astype(float)
    now = float(starts.min())
    while (waiting := left > 0).any():
        active = np.flatnonzero(waiting & (starts <= now))
        arrival = float(starts[waiting & (starts > now)].min(initial=np.inf))
        if not len(active):
            now = arrival
            continue
        # Each flow gets its cap or the common level, whichever is lower.
        ordered = np.sort(caps[active])
        levels = (shared - (np.cumsum(ordered) - ordered)) / np.arange(len(active), 0, -1)
        rates = np.minimum(caps[active], levels[levels <= ordered][:1].min(initial=np.inf))
        needs = left[active] / rates
        step = min(float(needs.min()), arrival - now)
        now = arrival if step == arrival - now else now + step
        done = needs <= step * (1 + 1e-12)
        left[active] = np.where(done, 0, left[active] - rates * step)
        ends[active[done]] = now
    return ends


@dataclass(frozen=True)
class Cost:
    seconds: float
    stages: Mapping[str, float]  # Means over the clients. They add up to `seconds`.
    server_seconds: float
    traffic_bytes: float
    machine_usd: float
    egress_usd: float

    @property
    def usd(self) -> float:
        return self.machine_usd + self.egress_usd


def round_cost(row: Mapping[str, Any], network: Network, clients: int, helpers: int) -> Cost:
    """`row` is a line of rounds.jsonl. An app's other calls and the last delivery follow it."""
    parts = filter(None, [row, *row.get("other_calls", ()), row.get("last_delivery")])
    return combine([_cost(part, network, clients, helpers) for part in parts])


def with_running_totals(
    rows: Sequence[dict[str, Any]],
    network: Network,
    clients: int,
    helpers: int,
    before: Sequence[Mapping[str, Any]] = (),
) -> list[dict[str, Any]]:
    """The rows that follow `before`, each with the traffic and the time up to its end."""
    last, timed = before[-1] if before else {"total_bytes": 0, "simulated_seconds": 0}, []
    for row in rows:
        cost = round_cost(row, network, clients, helpers)
        last = {
            "total_bytes": last["total_bytes"] + cost.traffic_bytes,
            "simulated_seconds": last["simulated_seconds"] + cost.seconds,
        }
        timed.append(row | last)
    return timed


def _cost(row: Mapping[str, Any], network: Network, clients: int, helpers: int) -> Cost:
    """Helpers stand beside the server, and are priced like it."""
    seconds, server = row["seconds"], network.server
    trained = row.get("train_seconds") or [
        (c, seconds["train"]) for c in range(max(row["asked"], 1))
    ]
    sites = [network.site(client) for client, _ in trained]
    latency, speed, up, down, egress = (
        np.array([getattr(site, name) for site in sites], float)
        for name in ("latency_ms", "speed", "up_mbit", "down_mbit", "usd_per_gb")
    )
    latency /= 1000
    work = {name: seconds.get(name, 0) / speed for name in ("decrypt", "encrypt")}
    work["train"] = np.array([spent for _, spent in trained]) / speed
    work["other"] = (seconds.get("apply", 0) + seconds.get("protocol", 0)) / speed

    sent = transfers(
        0 * latency, row["download_bytes"], down * _BYTES_PER_MBIT, server.up_mbit * _BYTES_PER_MBIT
    )
    work["download"] = sent + latency
    ready = sum(work[name] for name in ("download", "decrypt", "other", "train"))
    if (extra := row.get("exchanges", 1) - 1) > 0:
        ready = np.max(ready + latency) + (extra - 1) * 2 * latency.max() + latency
    starts = ready + work["encrypt"]
    ends = transfers(
        starts, row["upload_bytes"], up * _BYTES_PER_MBIT, server.down_mbit * _BYTES_PER_MBIT
    )
    work["upload"] = ends + latency - starts

    between = row.get("helper_bytes", 0)
    link = min(server.up_mbit, server.down_mbit) * _BYTES_PER_MBIT
    serving = (seconds["aggregate"] + seconds.get("helpers", 0)) / server.speed + between / link
    serving += row.get("helper_exchanges", 0) * 2 * server.latency_ms / 1000
    # Offline work overlaps the waiting, and lengthens the round only by what does not fit.
    total = max(np.max(ends + latency), seconds.get("server_offline", 0) / server.speed) + serving
    busy = sum(work.values())
    total = float(max(total, np.max(busy + seconds.get("offline", 0) / speed)))
    stages = {name: float(np.mean(times)) for name, times in work.items()}
    stages["idle"] = max(total - sum(stages.values()), 0.0)

    uploads = row["upload_bytes"] * len(sites)
    served = row["download_bytes"] * max(row["asked"], len(sites)) + between
    hourly = sum(network.site(client).usd_per_hour for client in range(clients))
    hourly += server.usd_per_hour * (1 + helpers)
    return Cost(
        total,
        {name: stages[name] for name in STAGES},
        serving,
        uploads + served,
        hourly * total / 3600,
        float(uploads * egress.mean() + served * server.usd_per_gb) / 1e9,
    )


def combine(costs: Sequence[Cost]) -> Cost:
    """Rounds one after another."""
    totals = (
        sum(getattr(cost, name) for cost in costs)
        for name in ("server_seconds", "traffic_bytes", "machine_usd", "egress_usd")
    )
    stages = {name: sum(cost.stages[name] for cost in costs) for name in STAGES}
    return Cost(sum(cost.seconds for cost in costs), stages, *totals)
