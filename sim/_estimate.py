"""A finished run's time and money on a network. Every figure here is a projection."""

import os
from typing import TYPE_CHECKING, Any

from ..strategies._settings import check_number
from ._accelerators import Accelerator
from ._network import Network
from ._records import Run, named_runs, read_rounds
from ._timeline import Cost, combine, round_cost

if TYPE_CHECKING:
    import pandas as pd


def timeline(
    run: Run, network: Network, accelerator: Accelerator | None = None
) -> list[tuple[dict[str, Any], Cost]]:
    """Each round's record with its cost."""
    clients, helpers = run["clients"], run.get("helpers", 0)
    rows = read_rounds(run.folder)
    if accelerator:
        key_bits = run.config["scheme"].get("key_bits")
        rows = [accelerator.apply(row, key_bits) for row in rows]
    return [(row, round_cost(row, network, clients, helpers)) for row in rows]


def estimate(
    run: Run, network: Network, target: float | None = None, accelerator: Accelerator | None = None
) -> dict[str, Any]:
    """Totals for the whole run, or up to the first round that reaches `target` accuracy."""
    if target is not None:
        check_number("target", target, "(0, 1]")
    rounds = timeline(run, network, accelerator)
    count = len(rounds)
    if target is not None:
        hits = (n for n, (row, _) in enumerate(rounds, 1) if (row["accuracy"] or 0) >= target)
        count = next(hits, 0)
    whole, needed = (combine([cost for _, cost in rounds[:n]]) for n in (len(rounds), count))
    totals = {
        "rounds": count,
        "seconds": needed.seconds,
        "traffic_bytes": needed.traffic_bytes,
        "machine_usd": needed.machine_usd,
        "egress_usd": needed.egress_usd,
        "usd": needed.usd,
    }
    mean = {"total": whole.seconds, **whole.stages, "server": whole.server_seconds}
    return {
        "network": network.name,
        "accelerator": accelerator.name if accelerator else None,
        "round_seconds": {name: value / max(len(rounds), 1) for name, value in mean.items()},
        **(totals if count else dict.fromkeys(totals)),
        "source": "projected",
    }


def estimate_costs(
    *folders: str | os.PathLike[str],
    network: str | os.PathLike[str] = "wan40",
    target: float | None = None,
    accelerator: str | os.PathLike[str] | None = None,
) -> "pd.DataFrame":
    """Time, traffic and money for each run under these folders, as `blindsum cost` gives them.

    Args:
        folders: Where to look for runs, by default `outputs`.
        network: A preset from `blindsum list`, or a YAML file of sites.
        target: Count only the rounds until this accuracy, from 0 to 1. A run that never reaches
            it has no totals.
        accelerator: A preset such as `flash_fpga`, or a YAML file of rates. Every party has one.
    """
    import pandas as pd

    sites = Network.load(network)
    card = None if accelerator is None else Accelerator.load(accelerator)
    return pd.json_normalize(
        [
            {"run": name, "scheme": run["scheme"], "accuracy": run["accuracy"]}
            | estimate(run, sites, target, card)
            for name, run in named_runs(*folders).items()
        ]
    )
