"""The views that an audit takes of one client's update."""

from collections.abc import Callable

from .recording import Recording
from .view import View


def _fewest(parties: list[int], opens: Callable[[list[int]], bool]) -> list[int]:
    """Some of these parties that open the update, of whom none can be spared. Or none."""
    if not opens(parties):
        return []
    for size in (1 << power for power in reversed(range(len(parties).bit_length()))):
        for start in reversed(range(0, len(parties), size)):
            fewer = parties[:start] + parties[start + size :]
            parties = fewer if opens(fewer) else parties
    return parties


def coalitions(recording: Recording, victim: int) -> dict[str, View]:
    """The server alone, with one client, and on both sides of each threshold of the scheme."""
    others = [client for client in recording.summed[1] if client != victim]
    groups = {"server": [], **({"server+client": others[:1]} if others else {})}
    by_role: dict[str, list[int]] = {}
    for party, role in enumerate(recording.roles):
        by_role.setdefault(role, []).extend([party] * (party != victim))

    def opens(parties: list[int]) -> bool:
        return recording.view("server", *parties).read_update(victim) is not None

    # Which clients hold shares of a key, and how many it takes, is found by trial.
    clients = by_role.pop("client")
    by_role["member"] = [] if opens(others[:1]) else _fewest(clients, opens)
    for role, parties in by_role.items():
        if len(parties) == 1:
            groups[f"server+{role}"] = parties
        elif parties:
            for some in (parties[:-1], parties):
                groups[f"server+{len(some)} {role}{'s' * (len(some) > 1)}"] = some
    return {name: recording.view("server", *parties) for name, parties in groups.items()}
