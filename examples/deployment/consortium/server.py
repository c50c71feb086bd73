"""What runs beside the SuperLink."""

import json
import os
from typing import Any

from flwr.app import Array, ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from blindsum.strategies import SecureAggregation

from . import task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config: dict[str, Any] = context.run_config
    strategy = SecureAggregation(
        FedAvg(fraction_evaluate=0.0, min_available_nodes=config["sites"] + config["helpers"]),
        {"name": config["scheme"], **json.loads(config["settings"])},
        seed=0,
        peers=os.environ.get("BLINDSUM_PEERS"),
        rotate_every=config["rotate-every"],
    )
    initial = ArrayRecord({"weights": Array(task.initial())})
    result = strategy.start(grid, initial, config["rounds"], timeout=config["timeout"])
    for round_, metrics in result.train_metrics_clientapp.items():
        if "loss" in metrics:  # privacy= withholds it.
            print(f"Round {round_}: loss {metrics['loss']:.4f}")
