"""A real ServerApp's peak memory as the number of SuperNodes grows, on 127.0.0.1."""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..deployment import Consortium, app_sources
from ..records import make_folder
from ..reporting import Column, Table

_CONFIG = 'sites = 0\nvalues = 0\nout = ""'
_APP = """import json
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from blindsum.strategies import secure_mod

client = ClientApp(mods=[secure_mod])
server = ServerApp()


@client.train()
def train(message, context):
    arrays = ArrayRecord([np.ones(context.run_config["values"], np.float32)])
    records = {"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(records), reply_to=message)


@server.main()
def main(grid, context):
    from blindsum.sim.common import resident_peak
    from blindsum.strategies import SecureAggregation

    sites, values, out = (context.run_config[key] for key in ("sites", "values", "out"))
    strategy = FedAvg(fraction_evaluate=0, min_available_nodes=sites, min_train_nodes=sites)
    initial = ArrayRecord([np.zeros(values, np.float32)])
    secure = SecureAggregation(strategy, "flashe", min_clients=sites)
    secure.start(grid, initial, num_rounds=1)
    Path(out).write_text(json.dumps(resident_peak()))
"""


def _write(app: Path) -> None:
    sources = app_sources("peak", "One round.", _CONFIG, lambda side: f"{_APP}\n\napp = {side}\n")
    for path, text in sources.items():
        make_folder((app / path).parent)
        (app / path).write_text(text)


def _peak(folder: Path, sites: int, values: int) -> int:
    """Every site's upload is in the sum, or the run fails."""
    with Consortium(folder / str(sites), folder / "app", sites) as consortium:
        out = consortium.folder / "peak.json"
        show = partial(print, end="", file=sys.stderr, flush=True)
        consortium.run({"sites": sites, "values": values, "out": str(out)}, show)
    return json.loads(out.read_bytes())


def run(quick: bool = False) -> list[Table]:
    counts, values = ((3,), 1000) if quick else ((4, 16), 1_200_000)
    with TemporaryDirectory() as name:
        _write(Path(name, "app"))
        rows = [[sites, _peak(Path(name), sites, values) / 1e6] for sites in counts]
    title = f"One round of FLASHE on {values:,} values, over a SuperLink"
    return [
        Table(title, [Column("SuperNodes"), Column("the ServerApp's peak, MB", "{:.0f}")], rows)
    ]
