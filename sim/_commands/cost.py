"""`blindsum cost`."""

from collections.abc import Sequence

from .._estimate import estimate
from .._network import Network
from .._records import named_runs
from .._table import money, seconds, show, size
from .._timeline import STAGES
from ._arguments import folders_and_options


def main(arguments: Sequence[str]) -> int:
    folders, options = folders_and_options(arguments, ("network", "target"))
    network, target = Network.load(options.get("network", "wan40")), options.get("target")
    stages, totals = [], []
    for name, run in named_runs(*folders).items():
        figures = estimate(run, network, target)
        times = figures["round_seconds"]
        stages.append([name, *(seconds(times[stage]) for stage in (*STAGES, "total", "server"))])
        totals.append(
            [
                name,
                str(figures["rounds"] or "not reached"),
                seconds(figures["seconds"]),
                size(figures["traffic_bytes"]),
                *(money(figures[key]) for key in ("machine_usd", "egress_usd", "usd")),
            ]
        )
    show(
        f"A client's mean round on {network.name} (projected)",
        ["run", *STAGES, "round", "server"],
        stages,
        ["The server's work is part of the clients' idle time."],
    )
    show(
        f"{f'Until {target:.1%} accuracy' if target else 'The whole run'} (projected)",
        ["run", "rounds", "time", "traffic", "machines", "egress", "total"],
        totals,
        [f"Set-up is left out. Prices: {network.prices}."],
    )
    return 0
