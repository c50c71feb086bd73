"""One round of any scheme with no training: time and bytes, by party and by exchange."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...crypto.common import ConfigError, InputError
from ...crypto.masking import MOST_CLIENTS
from ...strategies.common import SERVER, check_flag, check_number, check_whole, unknown
from ...strategies.interface import PublicParameters, Scheme, breaches, check_terms
from ...strategies.model import Layout
from ...strategies.protocol import registry
from ...strategies.server import check_security
from ..common import importable_here, say
from ..config import machine_memory, model_copies
from ..cost import Usage, protocol_seconds
from ..engine import TimedRound, median_rounds, random_updates, timed_round
from ..records import make_folder, write_whole
from ..reporting import Column, Table

_DEFAULTS: dict[str, Any] = {
    "schemes": ["plain", "flashe", "committee", "falkor", "secaggplus"],
    **{"clients": 10, "values": 100_000, "dropout": 0, "repeats": 3},
    **{"insecure": False, "out": None},
}
_QUICK = {"clients": 5, "values": 2000, "repeats": 1}
_TIMES = [Column("CPU ms", "{:,.1f}"), Column("wall ms", "{:,.1f}")]
_BYTES = [Column("up kB", "{:,.1f}"), Column("down kB", "{:,.1f}")]


class _Case(NamedTuple):
    clients: int
    values: int
    dropped: int

    def __str__(self) -> str:
        return f"{self.clients:,} clients, {self.values:,} values, {self.dropped:,} dropped"


class _Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    sent_bytes: float
    received_bytes: float

    def cells(self, over: int = 1) -> list[float]:
        return [x * scale / over for x, scale in zip(self, (1e3, 1e3, 1e-3, 1e-3), strict=True)]


_Rounds = dict[str, TimedRound]  # By the scheme's label.


def run(quick: bool = False, **given: Any) -> Iterator[Table]:
    """Raises after the tables if a scheme could not finish a case."""
    for key in given.keys() - _DEFAULTS.keys():
        raise unknown("setting", key, _DEFAULTS)
    settings: dict[str, Any] = _DEFAULTS | (_QUICK if quick else {}) | given
    cases, schemes = _cases(settings), _schemes(settings["schemes"])
    repeats = check_whole("repeats", settings["repeats"], 1)
    check_flag("insecure", settings["insecure"])
    out = None if settings["out"] is None else Path(str(settings["out"])).expanduser()
    if out and out.exists():
        raise ConfigError(f"{out} exists already. Choose another out=FILE.")
    warnings = {
        f"! {label} breaks {'; '.join(broken)}.": None
        for case in cases
        for label, scheme in schemes.items()
        if (broken := _check(scheme, case, settings["insecure"]))
    }
    if out:
        make_folder(out.parent)
    results, failures = dict[_Case, _Rounds](), list[str]()
    for number, case in enumerate(cases, 1):
        say(f"Case {number} of {len(cases)}: {case}")
        results[case] = rounds = _measure(schemes, case, repeats, failures)
        if rounds:
            yield _by_exchange(case, rounds)
            yield _by_party(case, rounds)
        if out:
            write_whole(out, _csv(results))
    yield _totals(results, repeats, list(warnings))
    if failures:
        raise InputError("\n".join(failures))


def _values(name: str, given: Any) -> list[Any]:
    if not (values := given if isinstance(given, list) else [given]):
        raise ConfigError(f"{name} must list at least one value.")
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in values]  # As 1e6.


def _cases(settings: Mapping[str, Any]) -> list[_Case]:
    cases = []
    swept = (_values(name, settings[name]) for name in ("clients", "values", "dropout"))
    for clients, values, share in itertools.product(*swept):
        check_whole("clients", clients, 3, MOST_CLIENTS)
        check_whole("values", values, 1, 2**40)
        check_number("dropout", share, "[0, 1)")
        cases.append(case := _Case(clients, values, int(share * clients + 0.5)))
        if clients - case.dropped < 3:
            raise ConfigError(f"dropout={share} leaves fewer than 3 of {clients} clients to sum.")
    return list(dict.fromkeys(cases))


def _schemes(specs: Any) -> dict[str, Scheme]:
    importable_here()
    schemes = {}
    for spec in _values("schemes", specs):
        scheme, own = registry.build(spec), spec if isinstance(spec, Mapping) else {}
        changed = (f"{key}={x}" for key, x in own.items() if key not in ("name", registry.TARGET))
        if (label := ",".join([scheme.name, *changed])) in schemes:
            raise ConfigError(f"schemes lists {label} twice.")
        schemes[label] = scheme
    return schemes


def _check(scheme: Scheme, case: _Case, insecure: bool) -> list[str]:
    """Refuse what cannot run, and give the rules that the scheme breaks."""
    shape = np.broadcast_to(np.float32(0), case.values)
    terms = PublicParameters(Layout.of({"update": shape}), case.clients)
    copies = model_copies(terms, case.clients) + case.clients
    if 4 * case.values * copies + scheme.ciphertext_memory(terms) > machine_memory():
        raise ConfigError(f"{scheme.name} with {case} does not fit in this machine's memory.")
    check_security(scheme, terms, insecure)
    check_terms(scheme, terms)
    return breaches(scheme, terms)


def _measure(
    schemes: Mapping[str, Scheme], case: _Case, repeats: int, failures: list[str]
) -> _Rounds:
    updates, able = random_updates(case.clients, case.values), {}
    # Drawn, since FLASHE's cost depends on whether those that leave are neighbours.
    dropping = np.random.default_rng(0).permutation(case.clients)[: case.dropped].tolist()
    for label, scheme in schemes.items():
        try:
            timed_round(scheme, updates[:, :100], dropping)  # Imports and compilation.
            able[label] = scheme
        except InputError as error:
            failures.append(f"{label} has no figures for {case}: {error}")
    rounds = median_rounds(list(able.values()), updates, repeats, dropping)
    return dict(zip(able, rounds, strict=True))


def _costs(usage: Usage) -> dict[str, _Cost]:
    """By role, the total of all its parties."""
    sent, received, costs = usage.sent.copy(), usage.received.copy(), {}
    sent[SERVER], received[SERVER] = usage.received.total(), usage.sent.total()
    for role, parties in _roles(usage).items():
        times = (
            protocol_seconds({key: x for key, x in seconds.items() if key[0] in parties})
            for seconds in (usage.cpu or {}, usage.seconds)
        )
        traffic = (sum(counter[party] for party in parties) for counter in (sent, received))
        costs[role] = _Cost(*times, *traffic)
    return costs


def _roles(usage: Usage) -> dict[str, set[int]]:
    roles = {"client": set(range(usage.clients)), "server": {SERVER}}
    for party, role in enumerate(usage.roles, usage.clients):
        roles.setdefault(f"helper {role}", set()).add(party)
    return roles


def _together(usage: Usage) -> _Cost:
    """Each message counts once: up is to the server, and down is from it."""
    cpu, wall = protocol_seconds(usage.cpu or {}), protocol_seconds(usage.seconds)
    return _Cost(cpu, wall, usage.sent.total(), usage.received.total())


def _parts(timed: TimedRound) -> dict[str, Usage]:
    return {"set-up": timed.setup, **timed.parts}


def _by_exchange(case: _Case, rounds: _Rounds) -> Table:
    rows = [
        [label, name, len(+usage.received), *_together(usage).cells()]
        for label, timed in rounds.items()
        for name, usage in _parts(timed).items()
    ]
    columns = [Column("scheme"), Column("exchange"), Column("with", "{:,}"), *_TIMES, *_BYTES]
    return Table(f"All parties, by exchange: {case}", columns, rows)


def _by_party(case: _Case, rounds: _Rounds) -> Table:
    rows = [
        [label, role, len(parties), *cost.cells(len(parties))]
        for label, timed in rounds.items()
        for (role, parties), cost in zip(
            _roles(timed.usage).items(), _costs(timed.usage).values(), strict=True
        )
    ]
    traffic = [Column("sent kB", "{:,.1f}"), Column("got kB", "{:,.1f}")]
    columns = [Column("scheme"), Column("party"), Column("of", "{:,}"), *_TIMES, *traffic]
    errors = ", ".join(f"{timed.error:.0e} under {label}" for label, timed in rounds.items())
    return Table(f"A mean party: {case}", columns, rows, [f"The largest error is {errors}."])


def _totals(results: Mapping[_Case, _Rounds], repeats: int, warnings: Sequence[str]) -> Table:
    rows = [
        [label, *case, *_together(timed.usage).cells()[:2], timed.figures["upload_bytes"] / 1e3]
        for case, rounds in results.items()
        for label, timed in rounds.items()
    ]
    counts = (Column(title, "{:,}") for title in ("clients", "values", "dropped"))
    notes = [
        f"Each is a first round under new keys, the one of median CPU time among {repeats}. Times "
        "are those of all the parties together, without set-up and the simulator's transport. "
        "The upload is one client's.",
        *warnings,
    ]
    return Table("A whole round", [Column("scheme"), *counts, *_TIMES, _BYTES[0]], rows, notes)


def _csv(results: Mapping[_Case, _Rounds]) -> bytes:
    import pandas as pd

    rows = [
        [label, *case, name, role, len(_roles(usage)[role]), *cost, timed.error]
        for case, rounds in results.items()
        for label, timed in rounds.items()
        for name, usage in _parts(timed).items()
        for role, cost in _costs(usage).items()
    ]
    columns = ["scheme", *_Case._fields, "exchange", "party", "parties", *_Cost._fields, "error"]
    return pd.DataFrame(rows, columns=columns).to_csv(index=False).encode()
