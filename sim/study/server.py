"""The ServerApp of a study."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from ...crypto.common import RunError
from ...strategies.protocol import registry
from ...strategies.server import SecureGrid
from ...tasks.study import Question, Study, agree, analyse, describe_cohort
from ..common import say
from ..deployment import wait_for_nodes
from .results import Results, overview, show_results
from .settings import PART, AppSettings

_TRIES = 2
_PEERS = "BLINDSUM_PEERS"  # In the SuperLink's environment: the path of the list of peers.


class StudyGrid(SecureGrid):
    """Adds up the answers of all of a study's sites, or raises."""

    def __init__(self, grid: Grid, settings: AppSettings, timeout: float, **more: Any) -> None:
        self.study: Study = settings.loaded()
        super().__init__(grid, settings.scheme, seed=self.study.seed, **settings.choices(), **more)
        self._patience = self._coordinator.transport.timeout = timeout
        self._coordinator.transport.kind = "query"

    def _warn_once(self, text: str) -> None:
        """Those warnings are for apps that expect a reply from each client."""

    def _reply(self, content: RecordDict) -> RecordDict:
        """A message may get lost. The same sum over the same sites shows nothing new."""
        reason = "No site is connected."
        for _ in range(_TRIES):
            messages = [Message(content, node, "query") for node in self.get_node_ids()]
            for reply in self.send_and_receive(messages, timeout=self._patience):
                if not reply.has_error():
                    return reply.content
                reason = reply.error.reason
        raise RunError(f"The study needs an answer from every site. {reason}")

    def total(self, question: Question) -> Any:
        self._set_up()
        self.question = question
        text, parts = msgspec.json.encode(question), []
        while not parts or len(parts[-1]) == PART:
            content = RecordDict({"request": ConfigRecord({"question": text, "part": len(parts)})})
            sites, *_ = part = self._reply(content).array_records["answer"]["part"].numpy()
            if not np.isfinite(part).all():
                raise RunError("A site's answer is not finite. Rescale the columns.")
            if round(sites) != self.study.sites:
                raise RunError(f"{sites:.0f} sites answered, and the study has {self.study.sites}.")
            parts.append(part[1:])
        return np.concatenate(parts)


def conduct(
    grid: StudyGrid, on_agreed: Callable[[str], object], on_step: Callable[[Question], object]
) -> Results:
    """The whole study. In the end every site gets its results."""
    with grid:
        agreement = agree(grid.study, grid.total)
        agreement.check_inputs()
        on_agreed(overview(agreement))
        cohort = describe_cohort(agreement, grid.total)
        results = Results.of(agreement, cohort, analyse(agreement, grid.total, on_step))
        grid.close(results.record())
    return results


def server_app(path: Path) -> ServerApp:
    """For an exported app."""
    app, settings = ServerApp(), AppSettings.read(path)

    @app.main()
    def _(grid: Grid, context: Context) -> None:
        out, timeout = Path(str(context.run_config["out"])), float(context.run_config["timeout"])
        out.mkdir(parents=True, exist_ok=True)  # Fail before the sites have worked.
        wait_for_nodes(
            grid, settings.study["sites"] + len(registry.build(settings.scheme).helpers()), timeout
        )
        secure, steps = (
            StudyGrid(grid, settings, timeout, peers=os.environ.get(_PEERS)),
            itertools.count(1),
        )
        results = conduct(secure, say, lambda _: say(f"Round {next(steps)} is done."))
        folder = results.keep(out, context.run_id)
        show_results(folder)
        say(f"Results: {folder.resolve()}")

    return app
