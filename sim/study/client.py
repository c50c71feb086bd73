"""The ClientApp of a study's site."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from ...crypto.common import ConfigError
from ...strategies.common import stage
from ...strategies.node import secure_mod
from ...strategies.protocol import registry
from .settings import PART, AppSettings

if TYPE_CHECKING:
    from ...tasks.study import Site

DATA, OUT = "study-data", "study-out"  # Node settings: the site's file, and a folder for results.


def answering(
    settings: AppSettings,
    site_of: Callable[[Context], "Site"],
    on_model: Callable[[ArrayRecord, Context], object] | None = None,
) -> ClientApp:
    """An app that takes part in this study under this scheme, and in nothing else."""
    scheme = registry.build(settings.scheme)
    accept = registry.describe(scheme) | {"name": type(scheme)}
    mod = secure_mod.configure(accept=accept, queries=True, on_model=on_model, **settings.choices())
    app = ClientApp(mods=[mod])

    @app.query()
    def _(message: Message, context: Context) -> Message:
        from ...tasks.study import Question

        request: Any = message.content.config_records["request"]
        question = msgspec.json.decode(request["question"], type=Question)
        with stage("train"):
            answer = site_of(context).answer(question)
        part = np.concatenate([[1.0], answer[request["part"] * PART :][:PART]])
        return Message(RecordDict({"answer": ArrayRecord({"part": Array(part)})}), reply_to=message)

    return app


def own_site(settings: AppSettings, path: Path) -> "Site":
    from ...tasks.study import Site
    from ...tasks.tabular import SiteFile

    return Site(settings.loaded(), str(path), SiteFile(path).rows)


def _node_site(settings: AppSettings, context: Context) -> "Site":
    if DATA not in context.node_config:
        raise ConfigError(f"This node needs the setting {DATA}, with the path of its table.")
    return own_site(settings, Path(str(context.node_config[DATA])))


def _keep(arrays: ArrayRecord, context: Context) -> None:
    from .results import Results

    if OUT in context.node_config:
        Results.from_record(arrays).keep(Path(str(context.node_config[OUT])), context.run_id)


def client_app(path: Path) -> ClientApp:
    """For an exported app. Only the node's own settings name a file."""
    settings = AppSettings.read(path)
    return answering(settings, partial(_node_site, settings), _keep)
