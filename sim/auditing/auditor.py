"""Runs every method on every view of one scheme's round."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...crypto.common import ConfigError
from ...strategies.common import digest
from ...tasks.interface import Arrays, Task
from ...tasks.training import Rows, Supervised
from ..config import Plan
from ..records import AuditEntry
from . import scores
from .coalitions import coalitions
from .methods import Methods
from .picture import COLUMNS, Strip
from .recording import Recording
from .scores import Score
from .view import Reading

_UNRELATED = 8192  # Test rows, at most.
_UNRELATED_VALUES = 1 << 23
_MEMBERS = 2000  # Training rows and test rows, at most, whose losses are compared.


class _Result(NamedTuple):
    scores: dict[str, Score]  # By method.
    guesses: dict[str, Tensor]


def _joined(batches: Iterable[Rows]) -> Rows:
    inputs, targets = zip(*batches, strict=True)
    if len({batch.shape[1:] for batch in inputs}) > 1:
        raise ConfigError("An audit needs inputs that all have one shape.")
    return Rows(torch.cat(inputs), torch.cat(targets))


def _opens(reading: Reading | None) -> str:
    count = len(reading.clients) if reading else 0
    return f"a sum of {count}" if count > 1 else "the update" if count else "nothing"


class Auditor:
    """The clients' own rows only score the methods, and never reach one."""

    def __init__(self, task: Task, steps: int) -> None:
        if not isinstance(task, Supervised):
            raise ConfigError("An audit needs a task that trains a torch model by gradient.")
        self._task, self._steps = task, steps
        size = next(task.sample(True, 1)).inputs.numel()
        most = max(min(_UNRELATED, _UNRELATED_VALUES // size), 64)
        self._unrelated = _joined(task.sample(True, most))
        self._results: dict[bytes, _Result] = {}
        self._pictured: list[tuple[bool, Tensor, Strip]] = []
        self.entries: list[AuditEntry] = []

    def _record(self, plan: Plan, weights: Arrays) -> tuple[Recording, dict[int, Rows]]:
        """A round from these weights, and the rows that each client trained on in it."""
        seen: dict[int, tuple[Tensor, ...]] = {}
        rows: dict[int, Rows] = {}

        def watch(indices: Tensor, batch: Rows) -> Rows:
            copies = zip(*(tensor.clone() for tensor in batch), strict=True)
            seen.update(zip(indices.tolist(), copies, strict=True))
            return batch

        def collect(client: int) -> None:
            if seen:
                rows[client] = Rows(*map(torch.stack, zip(*seen.values(), strict=True)))
            seen.clear()

        self._task.filters.append(watch)
        try:
            recording = Recording(plan, self._task, weights, 1, after_training=collect)
        finally:
            self._task.filters.pop()
        return recording, {client: rows[client] for client in recording.summed[1] if client in rows}

    def audit(self, scheme: str, plan: Plan) -> None:
        recording, rows = self._record(plan, self._task.initial())
        if not rows:
            raise ConfigError(
                f"{scheme}: no row was in the round's sum, so nothing can be audited."
            )
        victim = max(rows)
        own = rows[victim]
        methods = Methods(self._task, self._unrelated, self._rate(plan, victim, len(own.targets)))
        for name, view in coalitions(recording, victim).items():
            opened = view.read_update(victim) or view.read_mean()
            reading = opened or view._ciphertext(victim, 1)
            count = sum(len(rows[client].targets) for client in reading.clients if client in rows)
            if (key := digest(reading.arrays, count)) not in self._results:
                self._results[key] = self._attack(methods, reading, count, own, bool(opened))
            self._note(scheme, name, opened, self._results[key], own)
        if weights := methods.imprint():
            recording, rows = self._record(plan, weights)
            view, victim = recording.view("server"), max(rows)
            opened = view.read_mean()
            guesses = methods.imprinted_inputs(opened or view._ciphertext(victim, 1))
            everyone = _joined(rows.values()).inputs
            score = scores.of_inputs(everyone, guesses, self._unrelated.inputs)
            result = _Result({"imprint": score}, {"imprint": guesses})
            self._note(scheme, "server", opened, result, rows[victim])

    def _rate(self, plan: Plan, victim: int, rows: int) -> float:
        privacy = plan.terms.privacy
        if privacy and privacy.lr and privacy.batch_size:
            return privacy.lr * rows / privacy.batch_size
        return self._task.summed_rate(victim)

    def _attack(
        self, methods: Methods, reading: Reading, count: int, own: Rows, opened: bool
    ) -> _Result:
        gradient, unrelated = methods.gradient(reading, count), self._unrelated
        tried = {
            "dense_layer": methods.dense_inputs(gradient),
            "inversion": methods.inversion(gradient, count, self._steps),
        }
        guesses = {name: found for name, found in tried.items() if found is not None}
        scored = {n: scores.of_inputs(own.inputs, x, unrelated.inputs) for n, x in guesses.items()}
        # Counts from a ciphertext would be right now and then, by chance.
        if opened and (counts := methods.label_counts(gradient, len(own.targets))) is not None:
            scored["label_counts"] = scores.of_labels(own.targets, counts, unrelated.targets)
        return _Result(scored, guesses)

    def _note(
        self, scheme: str, view: str, opened: Reading | None, result: _Result, own: Rows
    ) -> None:
        for method, score in result.scores.items():
            outside = method == "imprint"
            self.entries.append(AuditEntry(scheme, view, method, *score, _opens(opened), outside))
        if not result.guesses:
            return
        best = max(
            result.guesses, key=lambda n: (result.scores[n].recovered, result.scores[n].psnr)
        )
        how = "imprint, outside the threat model" if best == "imprint" else best.replace("_", " ")
        label, originals = f"{scheme}: {view}\nopens {_opens(opened)}; {how}", own.inputs[:COLUMNS]
        strip = self._strip(label, originals, result.guesses[best])
        self._pictured.append((best == "imprint", originals, strip))

    def _strip(self, label: str, originals: Tensor, guesses: Tensor) -> Strip:
        found = scores.match(originals, guesses, self._unrelated.inputs)
        return Strip(label, found.guesses, found.recovered.tolist())

    def strips(self) -> Iterator[Strip]:
        """The originals come again wherever they change. Imprints come last."""
        shown = None
        for _, originals, strip in sorted(self._pictured, key=lambda each: each[0]):
            if shown is None or not torch.equal(originals, shown):
                yield Strip("One client's originals", shown := originals)
                yield self._strip("The closest unrelated data", shown, self._unrelated.inputs[:128])
            yield strip

    def membership(self, scheme: str, saved: Arrays) -> None:
        """From a run's final model, for each view that opens something and so can have it."""
        task, initial = self._task, self._task.initial()
        if not all(name in saved or name in task.buffers for name in initial):
            return
        methods, others = Methods(task, self._unrelated, 1.0), self._unrelated
        sets = _joined(task.sample(False, _MEMBERS)), Rows(*(x[:_MEMBERS] for x in others))
        score = scores.of_membership(*(methods.losses(initial | saved, rows) for rows in sets))
        own = [x for x in self.entries if x.scheme == scheme and not x.outside_threat_model]
        for view, opens in {x.view: x.opens for x in own if x.opens != "nothing"}.items():
            self.entries.append(AuditEntry(scheme, view, "membership", *score, opens, False))
