"""From what each party used to the figures of a round."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...strategies.common import SERVER, Seconds

Figures = dict[str, Any]
# The stages on a round's critical path. The others are offline work and Flower's serialisation.
ONLINE = ("train", "encrypt", "decrypt", "apply", "protocol", "aggregate", "helpers")
# A client opens a round's sum when it is next called on, so these lag by a round.
_FETCHED = ("download_bytes", "decrypt")
# The owner's functions and the simulator's deliveries, which are no cost of a scheme.
_NOT_PROTOCOL = ("train", "evaluate", "transport")


def _added(first: Seconds, second: Seconds) -> Seconds:
    return {key: first.get(key, 0) + second.get(key, 0) for key in first | second}


def protocol_seconds(seconds: Seconds) -> float:
    """All the parties' time together, without training, scoring and the simulator's transport."""
    return sum((value for (_, name), value in seconds.items() if name not in _NOT_PROTOCOL), 0.0)


@dataclass(frozen=True)
class Usage:
    clients: int
    seconds: Seconds
    sent: Counter[int]
    received: Counter[int]
    roles: Sequence[str] = ()  # The helpers'.
    sums: int = 0  # Delivered to all clients together. Only a projected run counts them.
    cpu: Seconds | None = None  # As `seconds` on the CPU clock, where that was measured.

    def __add__(self, other: "Usage") -> "Usage":
        return replace(
            self,
            seconds=_added(self.seconds, other.seconds),
            sent=self.sent + other.sent,
            received=self.received + other.received,
            sums=self.sums + other.sums,
            cpu=None if self.cpu is None or other.cpu is None else _added(self.cpu, other.cpu),
        )

    def without(self, stage: str) -> tuple["Usage", "Usage"]:
        """All but one stage's time, and that time alone."""

        def part(usage: Usage, inside: bool) -> Usage:
            def chosen(seconds: Seconds) -> Seconds:
                return {key: x for key, x in seconds.items() if (key[1] == stage) == inside}

            return replace(usage, seconds=chosen(self.seconds), cpu=self.cpu and chosen(self.cpu))

        no_traffic = replace(self, sent=Counter(), received=Counter(), sums=0)
        return part(self, False), part(no_traffic, True)

    def _time(self, parties: Iterable[int], *stages: str) -> float:
        return sum(self.seconds.get((party, name), 0.0) for party in parties for name in stages)

    def _helping(self) -> float:
        """Parties that serve in one role work side by side, and one role after another."""
        serving = (self._time([party], "aggregate") for party in range(self.clients))
        slowest = {"client": max(serving, default=0.0)}
        for party, role in enumerate(self.roles, self.clients):
            slowest[role] = max(slowest.get(role, 0), self._time([party], "aggregate", "protocol"))
        return sum(slowest.values(), 0.0)

    def figures(self, asked: int, summed: Collection[int]) -> Figures:
        """Sending is a mean over the clients in the sum, and fetching over all that were asked.

        The bytes of a client that serves count too, whether or not it was asked or summed.
        """
        clients = range(self.clients)
        helpers = {party for party in self.sent if party >= self.clients}
        senders = summed or [party for party in clients if self.sent[party]]
        serving = {party for party in clients if (party, "aggregate") in self.seconds}
        count, asked = max(len(senders), 1), max(asked, 1)
        seconds = {
            "train": self._time(senders, "train") / count,
            "encrypt": self._time(senders, "encrypt") / count,
            "decrypt": self._time(clients, "decrypt") / asked,
            "aggregate": self._time([SERVER], "aggregate"),
            "apply": self._time(clients, "apply") / asked + self._time([SERVER], "apply"),
            "protocol": self._time(clients, "protocol") / asked,
            "helpers": self._helping(),
            "offline": self._time(clients, "offline") / asked,
            "server_offline": self._time([SERVER, *helpers], "offline"),
            "transport": self._time([SERVER], "transport"),
        }
        return {
            "upload_bytes": sum(self.sent[party] for party in serving.union(senders)) / count,
            "download_bytes": sum(self.received[party] for party in clients) / asked,
            "helper_bytes": sum(self.sent[party] + self.received[party] for party in helpers),
            "seconds": seconds,
            "cpu_seconds": None if self.cpu is None else protocol_seconds(self.cpu),
        }

    def training(self, clients: Iterable[int]) -> list[tuple[int, float]]:
        """Each client's own training time, since the slowest sets a round's pace."""
        return [(client, round(self._time([client], "train"), 6)) for client in clients]

    def overall(self) -> Figures:
        """All parties' work and traffic together, which is how set-up is reported."""
        work = sum(value for (_, name), value in self.seconds.items() if name != "transport")
        return {"seconds": work, "bytes": self.sent.total() + self.received.total()}


def with_total(figures: Figures) -> Figures:
    seconds = figures["seconds"]
    return figures | {"seconds": seconds | {"round": sum(seconds[name] for name in ONLINE)}}


def average(rows: list[Figures]) -> Figures:
    """The mean round. A skipped one has no upload to measure, so it counts only if all were."""
    done = [row for row in rows if not row["skipped"]] or rows
    fetching = [row for row in rows if row["fetches"]]
    fetches = sum(row["fetches"] for row in fetching) or 1
    # Where no round fetched a sum, the last delivery is of the run's only one, and stands in.
    fetching = fetching or [rows[-1], *filter(None, [rows[-1].get("last_delivery")])]

    def mean(name: str, group: str | None = None) -> float:
        def total(chosen: Iterable[Mapping[str, Any]]) -> float:
            return sum((row[group] if group else row)[name] for row in chosen)

        return total(fetching) / fetches if name in _FETCHED else total(done) / len(done)

    figures = {name: mean(name) for name in ("upload_bytes", "download_bytes", "helper_bytes")}
    seconds = {name: mean(name, "seconds") for name in rows[0]["seconds"] if name != "round"}
    # A round's sum is opened in the next or in a last delivery, so only their total has it all.
    parts = [part for row in rows for part in (row, row.get("last_delivery")) if part]
    cpu: list[Any] = [part.get("cpu_seconds") for part in parts]
    mean_cpu = None if None in cpu else sum(cpu) / len(done)
    return with_total(figures | {"seconds": seconds, "cpu_seconds": mean_cpu})
