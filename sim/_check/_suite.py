"""The shared scheme tests. Set-up can take seconds, so each run serves several rules."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.serverapp.strategy import FedAvg

from ...crypto._errors import ConfigError
from ...crypto._packing import PIECE
from ...strategies import SecureAggregation, _registry
from ...strategies._ciphered import CipherScheme
from ...strategies._layout import Layout
from ...strategies._scheme import Block, Scheme, check_terms
from ...strategies._terms import Terms
from . import _scenes, _sums, _traffic
from ._report import CheckReport, Finding
from ._trial import Scene, Trial, loss

_ROUNDS = 200
_PATIENCE = 3.0  # Seconds of cipher work, by `Scheme.block`, for the long run.
# The first rounds of the main run.
_NOISE, _ZEROS, _ZEROS_AGAIN = 1, 2, 3


class Suite:
    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.threats = scheme, scheme.threat_model()
        self.report = CheckReport(scheme.name, dict(self.threats.breaks))
        terms = Terms(Layout.of({"w": np.zeros(1)}), 5)
        check_terms(scheme, terms)
        self._count = min(2048, 8 * self._block(5).values)
        self._sound = True  # Until an ordinary round is wrong, which then explains all the others.

    def _block(self, clients: int) -> Block:
        terms = Terms(Layout.of({"w": np.zeros(1)}), clients, min(clients, 3))
        try:
            return self.scheme.block(terms) or Block(PIECE, 0)
        except ConfigError:
            return Block(1, 0)

    def _add(self, rule: int, title: str, problems: Iterable[str]) -> None:
        for problem in problems:
            if (finding := Finding(rule, title, problem)) not in self.report.findings:
                self.report.findings.append(finding)

    def _play(self, trial: Trial, optional: bool = False) -> Trial:
        """Run a trial and judge its sums. An `optional` one may be refused before training."""
        trial.play()
        if optional and isinstance(trial.error, ConfigError) and not trial.round:
            self.report.notes.append(f"Refused {trial.scenes[0].title}: {trial.error}")
            return trial
        for round_, scene in enumerate(trial.scenes, 1):
            problems = list(_sums.faults(trial, round_))
            self._add(scene.rule if self._sound else 5, scene.title, problems)
            self._sound &= not (problems and round_ == _NOISE and trial.taped)
        self._add(5, trial.scenes[0].title, (f"it warns: {text}" for text in trial.warnings))
        return trial

    def run(self) -> CheckReport:
        self.scheme.warm_up()
        main = self._main()
        if main.model(_ZEROS_AGAIN) is not None:
            self._secrecy(main)
            self._twin(main)
        self._headroom()
        self._state_dict()
        self._endurance()
        self._settings()
        self._strength()
        return self.report

    def _main(self) -> Trial:
        count, saboteur, repeater = self._count, _scenes.Saboteur(2), _scenes.Repeater()

        def scene(rule: int, title: str, **faults: Any) -> Scene:
            return replace(_scenes.ordinary(rule, title, 5, count, len(title)), **faults)

        scenes = [
            scene(5, "an ordinary round"),
            _scenes.zeros(5, count),
            replace(_scenes.zeros(5, count), route=repeater),
            _scenes.extremes(5, count),
            _scenes.large(5, count),
            not_finite := _scenes.not_finite(count),
            scene(8, "a client that drops out before the round", silent=[0]),
            scene(8, "a client that drops out in mid-round", vanish=[2]),
            scene(8, "the first and last clients dropping out", vanish=[0, 4], may_skip=True),
            scene(6, "three of five clients dropping out", silent=[1], vanish=[2, 4]),
            damaged := scene(8, "short, long, foreign, stale and repeated replies", route=saboteur),
            scene(3, "a client about to lose its state", route=_scenes.amnesia),
            scene(3, "a client that has lost its state", refused=[1]),
            replace(_scenes.zeros(5, count), rule=3, title="the round after a client's restart"),
        ]
        trial = self._play(Trial(self.scheme, scenes, taped=True, long_lived=True))
        self._add(3, "a request sent twice", ("it is answered twice" for _ in repeater.answered))
        if trial.error:
            return trial
        said = {s.title: trial.said(round_) for round_, s in enumerate(scenes, 1)}
        for client in not_finite.refused:
            if not any(f"client {client}: tensor 'w'" in line for line in said[not_finite.title]):
                self._add(5, not_finite.title, [f"no message names client {client} and the tensor"])
        named = sum(f"of node {trial.grid.nodes[2]}:" in line for line in said[damaged.title])
        if named != saboteur.sent:
            self._add(8, damaged.title, [f"{named} of {saboteur.sent} were rejected by name"])
        if self._sound:
            self._add(4, scenes[0].title, _sums.metric_faults(trial, _NOISE))
        return trial

    def _secrecy(self, trial: Trial) -> None:
        self._add(2, "a whole run", _traffic.exposed_keys(trial))
        noise, zeros = trial.uploads(_NOISE), trial.uploads(_ZEROS)
        if any(_traffic.telling(zeros[client], noise.get(client, {})) for client in zeros):
            self._add(4, "updates of zeros and of noise", ["their uploads can be told apart"])
        answers = [e.answer.get("body", {}) for e in trial.tape if e.party < trial.clients]
        values = [float(x) for update in trial.scenes[0].updates for x in update["w"][1:3]]
        losses = [loss(c) * w for c, weight in enumerate(_scenes.WEIGHTS) for w in (1, weight)]
        secrets = {"an update's values": values, "a client's loss": losses}
        admitted = " ".join([self.threats.server_sees, *self.threats.leaks])
        if "each client's sample count" not in admitted:
            secrets["a client's sample count"] = list(_scenes.WEIGHTS)
        for title, numbers in secrets.items():
            if _traffic.shows(answers, numbers):
                self._add(4, "recognisable numbers", [f"the server can read {title}"])
        if self.scheme.clients_open and _traffic.exposed_model(trial):
            self._add(4, "a whole run", ["the server can read the model"])
        uploads = {
            (round_, client): body
            for round_ in (_ZEROS, _ZEROS_AGAIN, len(trial.scenes))
            for client, body in trial.uploads(round_).items()
        }
        for (first, ours), (second, theirs) in itertools.combinations(uploads.items(), 2):
            if field := _traffic.related(ours, theirs):
                pair = " and ".join(f"client {c} in round {r}" for r, c in (first, second))
                self._add(3, "equal updates", [f"{pair} mask {field!r} alike"])
                break

    def _twin(self, main: Trial) -> None:
        """The same seed and updates, with other keys, workers and order of replies."""
        scheme: Any = self.scheme
        if scheme.exact and hasattr(scheme, "workers"):
            scheme = replace(scheme, workers=1 if scheme.workers == 2 else 2)
        key, title = main.seats[0]["group_key"], "two runs with one seed"

        def repeats(group_key: bytes) -> tuple[Trial, bool]:
            scenes = main.scenes[:_ZEROS]
            twin = Trial(scheme, scenes, taped=True, reverse=True, group_key=group_key).play()
            ours, theirs = main.uploads(_ZEROS), twin.uploads(_ZEROS)
            return twin, any(_traffic.related(ours[c], theirs.get(c, {})) for c in ours)

        twin, repeated = repeats(key[4:] + key[:4])
        if repeated and key and not repeats(b"")[1]:
            self._add(1, "keys with their 4-byte words in another order", ["the masks are alike"])
        elif repeated:
            self._add(1, title, ["the masks are alike, so a key follows from the seed"])
        keys = [
            {seat[n] for seat in t.seats for n in ("group_key", "secret")} for t in (main, twin)
        ]
        if keys[0] & keys[1] - {b""}:
            self._add(1, title, ["the same key is dealt in both"])
        if self._sound:
            self._add(8, "replies in another order", _sums.faults(twin, _NOISE))
            self._same(main, twin, 8, "replies in another order")

    def _same(self, trial: Trial, other: Trial, rule: int, title: str) -> None:
        last = len(other.scenes)
        ours, theirs = trial.model(last), other.model(last)
        if self.scheme.exact and ours and theirs and not _sums.identical(ours, theirs):
            self._add(rule, title, ["it is declared exact, and the bits differ"])

    def _headroom(self) -> None:
        """Five clients are in the main run. The first three sizes straddle one ciphertext."""
        for clients, excess in {2: 1, 3: 0, 4: -1, 8: None, 9: None}.items():
            block = self._block(clients).values
            count = min(90, 9 * block) if excess is None else max(block + excess, 1)
            scenes = [_scenes.extremes(clients, count)]
            trial = self._play(Trial(self.scheme, scenes), optional=True)
            if isinstance(self.scheme, CipherScheme) and self.scheme.exact:
                clear = Trial(self.scheme, scenes, clear=True).play()
                self._same(
                    trial, clear, 5, f"{scenes[0].title}, against the same codec in the clear"
                )

    def _state_dict(self) -> None:
        model, scenes = _scenes.state_dict(3)
        trial = self._play(Trial(self.scheme, scenes, model, True, evaluate=True), optional=True)
        if isinstance(trial.error, ConfigError) and not trial.round:
            trial = self._play(Trial(self.scheme, scenes, model, evaluate=True))
        if (final := trial.model(len(scenes))) is None or not self._sound:
            return
        self._add(4, "an evaluation", _sums.metric_faults(trial, len(scenes)))
        ours, theirs = final["embedding.weight"], final["head.weight"]
        problems = {
            "tied weights differ": self.scheme.exact and not np.array_equal(ours, theirs),
            "the weights did not move": np.array_equal(ours, model["head.weight"]),
            "a running variance is negative": (final["bn.running_var"] < 0).any(),
        }
        self._add(7, scenes[0].title, (text for text, found in problems.items() if found))

    def _endurance(self) -> None:
        block = self._block(3)
        rounds = max(3, min(_ROUNDS, int(_PATIENCE / (3 * block.seconds + 1e-9))))
        if rounds < _ROUNDS:
            self.report.notes.append(f"The cipher is slow: {rounds} rounds stood in for {_ROUNDS}.")
        count, title = min(block.values, 32), f"{rounds} weighted rounds"
        scenes = [_scenes.ordinary(5, title, 3, count, seed) for seed in range(rounds)]
        stored = self._play(Trial(self.scheme, scenes, long_lived=True)).stored
        if stored.get(rounds, 0) > 1.1 * stored.get(max(2, rounds // 10), math.inf):
            self._add(5, title, ["the nodes' state keeps growing"])

    def _settings(self) -> None:
        scheme: Any = self.scheme
        names = [f.name for f in dataclasses.fields(scheme) if re.search("bits|clip|range", f.name)]
        for name, value in itertools.product([*names, "min_clients"], (0, -1, math.nan)):
            try:
                settings: dict[str, Any] = {name: value}
                SecureAggregation(FedAvg(), scheme, insecure=True, **settings)
            except (ValueError, TypeError, ArithmeticError) as error:
                if not isinstance(error, ValueError) or name not in str(error):
                    self._add(5, f"{name}={value}", [f"{error!r} does not name the setting"])
            else:
                self._add(5, f"{name}={value}", ["it is not refused"])

    def _strength(self) -> None:
        """Messages do not show a parameter's strength, so the declaration has to."""
        if 9 in self.threats.breaks:
            self._add(9, "its own settings", [self.threats.breaks[9]])
        self.report.notes.append("Rule 9 is taken on the scheme's word, and no rule is proved.")


def check_scheme(scheme: _registry.Spec, **settings: Any) -> CheckReport:
    """Run the shared scheme tests, as `blindsum check` does: `assert check_scheme(Mine)`.

    Args:
        scheme: A name, a class, its dotted path, or a mapping of `name` and settings.
        settings: The scheme's own settings, such as `bits`.
    """
    return Suite(_registry.build(scheme, settings)).run()
