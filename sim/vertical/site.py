"""One party of an exported app, at its own site. It reads only its own file."""

import json
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from ...crypto.common import ConfigError, MessageError
from ...strategies.common import Packet, Record, digest, replace_file
from ...strategies.cross_silo import (
    GUEST,
    HOST,
    ROLES,
    Party,
    Program,
    Protection,
    Steps,
    arbiter,
    psi,
    scored_rows,
    threat_model,
)
from ...strategies.protocol import Peers, SiteKey, checkpoint
from ...tasks.study import MODEL, Predictions
from ...tasks.tabular import column_name, csv_text
from .models import ModelPart, parts_file
from .prediction import Pair, Predictor
from .scoring import scoring
from .settings import VerticalSettings, learner_of
from .tables import intersection_file, read_side

_CHECKPOINT = "party.checkpoint"


class _Checkpoint(Record):
    inputs: bytes  # A digest of the settings and the table.
    # The party's `model` after its last two rounds, since the other may not have saved the later.
    rounds: list[tuple[int, Packet]]


class _Run(Record):
    """A random name from the run's first round, which its checkpoints keep."""

    name: bytes


def _check_same_run(party: Party) -> Steps[None]:
    """Two runs' checkpoints may hold the same round, and their parts would not make one model."""
    if party.index == HOST:
        own = party.model.setdefault("run", np.frombuffer(secrets.token_bytes(16), np.uint8))
        party.send(GUEST, _Run(own.tobytes()))
        return
    name = (yield from party.receive(HOST, _Run)).name
    if party.model.setdefault("run", np.frombuffer(name, np.uint8)).tobytes() != name:
        raise ConfigError(
            "The guest and the host hold checkpoints of different runs. Start each with the out of "
            "the same run, or one with a new out to train afresh."
        )


class PartySite:
    """It reads and checks its files at once, and writes into `out` as a run goes on.

    With a `model` it predicts. Otherwise it trains, from its checkpoint if `out` has one.
    """

    def __init__(
        self,
        settings: VerticalSettings,
        role: str,
        data: Path | None,
        out: Path,
        model: Path | None = None,
        say: Callable[[str], object] = print,
    ) -> None:
        if role not in (roles := settings.roles(model is not None)):
            raise ConfigError(f"This site's role is {role}, and the app has {', '.join(roles)}.")
        self._settings, self._role, self._out, self._say = settings, role, out, say
        self._party: Party | None = None
        self._saved: _Checkpoint | None = None
        task, self._program = settings.task, arbiter(2)
        if role == "arbiter":
            self.description = "The arbiter holds no data."
        elif data is None:
            raise ConfigError(f"The {role} needs data=FILE, its own table.")
        elif model:
            reading = task["id"], task.get("decimal"), task["encoding"]
            predictor = Predictor(ModelPart.load(model, role), data, *reading)
            self._program = partial(predictor.program, self._keep_predictions)
            count = f"{data} has {len(predictor.table.identifiers):,} rows to predict."
            self.description = "\n".join([count, *predictor.doubts])
        else:
            self._side = read_side(task, role, data)
            table, self._program = self._side.table, self._train
            self._saved = self._checkpoint()
            self.description = (
                f"{data} has {len(table.identifiers):,} rows and {len(table.columns):,} inputs."
            )

    def _checkpoint(self) -> _Checkpoint:
        table, settings, path = self._side.table, self._settings, self._out / _CHECKPOINT
        rows = list(table.identifiers), list(table.columns), table.features, table.labels
        inputs = digest(self._role, settings.task, settings.seed, settings.key_bits, *rows)
        saved = checkpoint.load(path, _Checkpoint) or _Checkpoint(inputs, [])
        if saved.inputs != inputs or any(number > settings.rounds for number, _ in saved.rounds):
            raise ConfigError(
                f"{path} is from another table or other settings. Choose another out."
            )
        return saved

    def answer(self, pins: tuple[SiteKey, Peers], packet: Packet) -> Packet:
        settings, saved = self._settings, self._saved
        if packet.get("hello"):
            protection = Protection(settings.key_bits, settings.workers, settings.insecure)
            rounds = None if self._role == "arbiter" else dict(saved.rounds if saved else ())
            self._party = Party(ROLES.index(self._role), self._program, protection, rounds, pins)
        if (party := self._party) is None:
            raise MessageError("this party has restarted, so submit the app again")
        self._party = None  # A program that has raised cannot go on.
        reply, self._party = party.answer(packet), party
        ended = party.paused and not packet.get("hello") and 0 < party.round <= settings.rounds
        if saved and ended:
            earlier = [entry for entry in saved.rounds if entry[0] == party.round - 1]
            saved.rounds = [*earlier, (party.round, dict(party.model))]
            checkpoint.save(self._out / _CHECKPOINT, saved)
        return reply

    def _train(self, party: Party) -> Steps[None]:
        """The run's rounds, and one more in which the parties score and save the model."""
        settings, table = self._settings, self._side.table
        key = column_name(settings.task["id"])
        learner = (
            None if settings.task["name"] == "psi" else learner_of(settings.task, settings.seed)
        )
        program: Program = (
            partial(learner.program, table) if learner else psi.program(table.identifiers)
        )
        yield from _check_same_run(party)
        for paused in program(party):
            yield paused
            if paused and party.round > settings.rounds:
                break
        else:
            yield from party.pause()
        if learner is None:
            self._write("intersection.csv", intersection_file(table, party.model["rows"], key))
            return
        if party.index == GUEST:
            party.send(HOST, pair := Pair(secrets.token_hex(16)))
        else:
            pair = yield from party.receive(GUEST, Pair)
        scores = yield from scoring(party, learner, table)
        part = ModelPart.of(party.model, self._side, id=key, pair=pair.name)
        self._write(MODEL, safetensors.numpy.save(parts_file({self._role: part})))
        if scores:
            common = party.model["rows"]
            some = len(scored_rows(common, learner.test_share, learner.seed)) < len(common)
            breaks = threat_model(settings.task["name"], settings.key_bits).breaks
            insecure = [f"rule {number}: {why}" for number, why in breaks.items()] + party.breaches
            facts = {"rows": "held-out" if some else "training", **scores, "insecure": insecure}
            self._write("scores.json", f"{json.dumps(facts, indent=2)}\n".encode())

    def _keep_predictions(self, made: Predictions) -> None:
        self._write("predictions.csv", csv_text(made.frame, made.separator, made.decimal).encode())
        for warning in made.warnings:
            self._say(warning)

    def _write(self, name: str, data: bytes) -> None:
        self._out.mkdir(parents=True, exist_ok=True)
        replace_file(self._out / name, data)
        self._say(f"Written: {self._out / name}")
