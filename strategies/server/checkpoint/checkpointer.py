"""Saves what the server knows after each round, and goes on from it."""

from dataclasses import asdict, replace
from pathlib import Path

from flwr.app import MetricRecord
from flwr.serverapp.strategy import Result, Strategy

from ....crypto.common import ConfigError
from ...common import digest, log
from ...protocol import File, Model, SessionConfig, checkpoint, registry
from ..coordinator import Coordinator, Resumed
from ..model_sync import ModelSync, RoundTotals
from ..settings import new_run


class Checkpointer:
    """`seed` is the user's. Without one, a resumed run keeps the seed that it drew."""

    def __init__(self, path: File, strategy: Strategy, seed: int | None) -> None:
        checkpoint.check_path(path)
        self._path, self._strategy, self._seed = Path(path), strategy, seed

    def _fixed(self, session: SessionConfig) -> dict[str, bytes]:
        """The last covers most of the others, which are there to name a difference."""
        terms, mu = session.terms, getattr(self._strategy, "proximal_mu", None)
        return {
            "another scheme, or other settings of it": digest(registry.describe(session.scheme)),
            "another model": digest(terms.layout.tensors),
            "another strategy": digest(asdict(terms.optimizer), None if mu is None else float(mu)),
            "another seed": digest(terms.seed),
            **({"other privacy or rounds": digest(asdict(terms.privacy))} if terms.privacy else {}),
            "other settings": replace(session, run="").settings,
        }

    def open(self, session: SessionConfig, initial: Model) -> tuple[SessionConfig, Resumed]:
        """Where the run starts. Its own name is always new, so no key or nonce carries over."""
        saved = checkpoint.load(self._path, checkpoint.ServerCheckpoint)
        seed = saved.seed if saved and self._seed is None else session.terms.seed
        name = saved.name if saved else new_run()
        session = replace(session, terms=replace(session.terms, seed=seed), checkpoint=name)
        fixed = self._fixed(session)
        self._saved = saved = saved or checkpoint.ServerCheckpoint(
            name, seed, fixed, 0, 0, [], [], initial.stored()
        )
        for difference, value in fixed.items():
            if saved.fixed.get(difference) != value:
                raise ConfigError(
                    f"The checkpoint {self._path} is of a run with {difference}. Start that run "
                    "as it was, or name another file."
                )
        # If only the clients have the model, the server knows no more of it than its version.
        layout, stored = initial.layout, saved.model
        model = Model.restore(layout, stored) if stored else Model(layout, saved.version, [], [])
        return session, Resumed(session.run, model, max(saved.round, saved.begun) + 1)

    @property
    def lineage(self) -> bytes | None:
        """Of the model to which the saved metrics belong."""
        return self._saved.lineage

    def begin(self, number: int) -> None:
        """Under privacy a round spends its epsilon once it begins, so no resume may repeat it."""
        self._saved.begun = number
        checkpoint.save(self._path, self._saved)

    def restore(self, sync: ModelSync, result: Result, first: int, rounds: int) -> None:
        """After set-up, which has found the `first` round to run."""
        saved = self._saved
        if first - 1 > rounds:
            raise ConfigError(
                f"The run of the checkpoint {self._path} has had {first - 1} rounds, and "
                f"num_rounds is {rounds}."
            )
        if first > 1:
            log.info("The run resumes after round %d, from %s.", first - 1, self._path)
        for number in range(saved.round + 1, first):
            why = "it was interrupted" if saved.begun else "only the clients had saved it"
            log.warning("Round %d has no metrics: %s.", number, why)
        for number, kind, scores, notes in saved.totals:
            sync.totals[number, kind] = RoundTotals(MetricRecord(scores), notes)
        for number, scores in saved.scores:
            result.evaluate_metrics_serverapp[number] = MetricRecord(scores)

    def save(self, coordinator: Coordinator, number: int, result: Result) -> None:
        """Clients that open sums do so first, since no sum opens once the keys are gone."""
        sync, saved = coordinator.model_sync, self._saved
        present = coordinator.membership.present()
        if number > saved.round:
            sync.settle(coordinator.transport, present)
        if not sync.held_by(coordinator.membership.clients):
            log.warning("Round %d has no checkpoint: no client has confirmed its model.", number)
            return
        saved.round, saved.version, saved.lineage = number, sync.version, sync.lineage
        saved.model = sync.model.stored() if sync.model else sync.initial()
        saved.totals = [(*key, dict(x.metrics), x.notes) for key, x in sync.totals.items()]
        saved.scores = [(key, dict(x)) for key, x in result.evaluate_metrics_serverapp.items()]
        checkpoint.save(self._path, saved)
