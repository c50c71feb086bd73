"""The app in examples/deployment, on SuperNodes or in this process with the same keys."""

import tomllib
from pathlib import Path

import numpy as np
from flwr.app import Context, RecordDict

from blindsum.sim import LocalGrid, RayGrid
from blindsum.sim.deployment import Consortium

APP = Path(__file__).parents[1] / "examples/deployment"


class ExampleConsortium(Consortium):
    def __init__(self, folder, app=APP, sites=4, helpers=()):
        super().__init__(folder, app, sites, helpers)
        self.link_options = ["--database", "state.db"]  # The tests search it for secrets.
        for name, settings in zip(self.names, self.settings, strict=True):
            settings["model-file"] = str(self.folder / name / "model.npz")

    def config(self, **changes):
        own = tomllib.loads((APP / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
        sites = self.roles.count("client")
        return own | {"sites": sites, "helpers": len(self.roles) - sites} | changes

    def models(self):
        return {file.parent.name: dict(np.load(file)) for file in self.folder.glob("*/model.npz")}

    def simulate(self, engine="local", **changes):
        from consortium import client, server

        kind, sites = RayGrid if engine == "ray" else LocalGrid, self.roles.count("client")
        with kind(client.app, sites, self.roles[sites:]) as grid:
            for name, context, own in zip(self.names, grid.contexts, self.settings, strict=True):
                pins = {"key": self.folder / name / "site.key", "peers": self.peers}
                context.node_config |= own | {f"blindsum-{k}": str(x) for k, x in pins.items()}
            server.app(grid, Context(1, 0, {}, RecordDict(), self.config(**changes)))
