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

from ...crypto.common import ConfigError, UnopenedError
from ...crypto.encoding import PIECE
from ...strategies import SecureAggregation
from ...strategies.interface import Block, PublicParameters, Scheme, check_terms
from ...strategies.model import Layout
from ...strategies.protocol import registry
from ..common import importable_here
from . import scenes as conformance_scenes
from . import strength, subset, sums, traffic
from .findings import CheckReport, Finding, Probe
from .trial import Scene, Trial, loss

_ROUNDS = 200
_PATIENCE = 3.0  # Seconds of cipher work, by `Scheme.block`, for the long run.
# The first rounds of the main run.
_NOISE, _ZEROS, _ZEROS_AGAIN = 1, 2, 3
_MID_ROUND = "a client that drops out in mid-round"
_UNOPENED = str(UnopenedError())
_WHY_UNOPENED = (
    "No message was damaged, so either the sum wraps for lack of headroom, or decrypt does not "
    "undo encrypt"
)
_UNMASKED = f"no upload has {traffic.FIELD_BYTES} bytes that look masked"


class Suite:
    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.threats = scheme, scheme.threat_model()
        self.report = CheckReport(scheme.name, dict(self.threats.breaks))
        self._terms = PublicParameters(Layout.of({"w": np.zeros(1)}), 5)
        check_terms(scheme, self._terms)
        self._count = min(2048, 8 * self._block(5).values)
        self._unsound = ""  # Set once an ordinary round fails, which then explains all the others.

    def _block(self, clients: int) -> Block:
        terms = PublicParameters(Layout.of({"w": np.zeros(1)}), clients, min(clients, 3))
        try:
            return self.scheme.block(terms) or Block(PIECE, 0)
        except ConfigError:
            return Block(1, 0)

    def _add(self, rule: int, title: str, problems: Iterable[str]) -> None:
        for problem in problems:
            if (finding := Finding(rule, title, problem)) not in self.report.findings:
                self.report.findings.append(finding)

    def _probe(self, rule: int, what: str, problems: Iterable[str] = (), why: str = "") -> None:
        """Record a test. With a reason `why` it could not be made, `problems` is not read."""
        self.report._probes.append(Probe(rule, what, why))
        if not why:
            self._add(rule, what, problems)

    def _omit(self, rule: int, what: str, why: str) -> None:
        """Record what no run of this scheme could show."""
        self.report._probes.append(Probe(rule, what, why, applies=False))

    def _run_trial(self, trial: Trial, topic: str = "", optional: bool = False) -> Trial:
        """Run a trial and judge its sums. An `optional` one may be refused before training."""
        trial.run()
        if optional and _refused(trial):
            scene = trial.scenes[0]
            self.report.notes.append(f"Refused {scene.title}: {trial.error}")
            self._probe(scene.rule, topic or scene.title, why="the scheme refused it")
            return trial
        for round_, scene in enumerate(trial.scenes, 1):
            problems, untested = sums.judge(trial, round_)
            if round_ == _NOISE and trial.taped and _UNOPENED in trial.stalled(round_):
                problems = [f"{problem}. {_WHY_UNOPENED}" for problem in problems]
            self._add(5 if self._unsound else scene.rule, scene.title, problems)
            why = self._unsound or ("" if problems else untested)
            self._probe(scene.rule, topic or scene.title, why=why)
            if round_ == _NOISE and trial.taped and (problems or trial.stalled(round_)):
                self._unsound = "an ordinary round failed"
        self._add(5, trial.scenes[0].title, (f"it warns: {text}" for text in trial.warnings))
        return trial

    def run(self) -> CheckReport:
        self.scheme.warm_up()
        main = self._main()
        self._secrecy(main)
        self._reuse(main)
        self._twin(main)
        self._dropouts(main)
        self._subset()
        self._headroom()
        self._state_dict()
        self._endurance()
        self._settings()
        self._strength(main)
        self.report.notes.append("The check finds mistakes, and proves no rule.")
        return self.report

    def _main(self) -> Trial:
        count, saboteur, repeater = (
            self._count,
            conformance_scenes.Saboteur(2),
            conformance_scenes.Repeater(),
        )

        def scene(rule: int, title: str, **faults: Any) -> Scene:
            return replace(conformance_scenes.ordinary(rule, title, 5, count, len(title)), **faults)

        scenes = [
            scene(5, "an ordinary round"),
            conformance_scenes.zeros(5, count),
            replace(conformance_scenes.zeros(5, count), route=repeater),
            conformance_scenes.extremes(5, count),
            conformance_scenes.large(5, count),
            not_finite := conformance_scenes.not_finite(count),
            scene(8, "a client that drops out before the round", silent=[0]),
            scene(8, _MID_ROUND, vanish=[2]),
            scene(8, "the first and last clients dropping out", vanish=[0, 4], may_skip=True),
            scene(6, "three of five clients dropping out", silent=[1], vanish=[2, 4]),
            damaged := scene(8, "short, long, foreign, stale and repeated replies", route=saboteur),
            scene(3, "a client that has lost its state", restarted=[1]),
            replace(
                conformance_scenes.zeros(5, count),
                rule=3,
                title="the round after a client's restart",
            ),
        ]
        trial = self._run_trial(Trial(self.scheme, scenes, taped=True, long_lived=True))
        rounds = {s.title: round_ for round_, s in enumerate(scenes, 1)}
        twice = ("it is answered twice" for _ in repeater.answered)
        why = "" if repeater.answered else trial.stalled(_ZEROS_AGAIN)
        self._probe(3, "a request sent twice", twice, why)

        def unplayed(scene: Scene) -> str:
            round_ = rounds[scene.title]
            return self._unsound or trial.stalled(round_) * trial.ended(round_)

        said = trial.said(rounds[not_finite.title])
        unnamed = (
            f"no message names client {client} and the tensor"
            for client in not_finite.refused
            if not any(f"client {client}: tensor 'w'" in line for line in said)
        )
        self._probe(5, "the refusal of NaN by name", unnamed, unplayed(not_finite))
        said = trial.said(rounds[damaged.title])
        named = sum(f"of node {trial.grid.nodes[2]}:" in line for line in said)
        self._probe(
            8,
            "the rejection of each bad reply by name",
            [f"{named} of {saboteur.sent} were rejected by name"] * (named != saboteur.sent),
            unplayed(damaged) or "no reply came to be damaged" * (not saboteur.sent),
        )
        why = self._unsound or trial.stalled(len(scenes)) * (trial.error is not None)
        self._probe(4, "the mean training loss", sums.metric_faults(trial, _NOISE), why)
        return trial

    def _secrecy(self, trial: Trial) -> None:
        """What shows in a run that failed is a finding. What does not show there says nothing."""
        unseen = _unseen(trial, _NOISE, _ZEROS)
        unfinished = unseen or trial.stalled(len(trial.scenes))
        self._add(2, "a whole run", traffic.exposed_keys(trial, _ZEROS_AGAIN))
        self._probe(2, "that no node's key shows in a run's messages and logs", why=unseen)
        if unfinished and not unseen:
            self._probe(2, "the run's last rounds", why=unfinished)
        self._omit(2, "keys that the scheme makes or derives itself", "the check cannot know them")

        noise, zeros = trial.uploads(_NOISE), trial.uploads(_ZEROS)
        if any(traffic.telling(zeros[client], noise[client]) for client in zeros.keys() & noise):
            self._add(4, "updates of zeros and of noise", ["their uploads can be told apart"])
        self._probe(4, "that uploads look random: zeros compress as noise does", why=unseen)
        answers = [
            (e.party, e.answer.get("body", {})) for e in trial.tape if e.party < trial.clients
        ]
        bodies, weights = [body for _, body in answers], conformance_scenes.WEIGHTS
        values = [float(x) for update in trial.scenes[0].updates for x in update["w"][1:3]]
        losses = [loss(c) * w for c, weight in enumerate(weights) for w in (1, weight)]
        shown = {
            "an update's values": traffic.shows(bodies, values),
            "a client's loss": traffic.shows(bodies, losses),
        }
        admitted = " ".join([self.threats.server_sees, *self.threats.leaks])
        if "each client's sample count" in admitted:
            self._omit(4, "sample counts", "the threat model gives them to the server")
        else:
            shown["a client's sample count"] = traffic.shows_own(answers, weights)
        readable = (f"the server can read {title}" for title in shown if shown[title])
        self._add(4, "recognisable numbers", readable)
        self._probe(4, f"that no reply shows {' or '.join(shown)}", why=unseen)
        if self.scheme.clients_open:
            if traffic.exposed_model(trial):
                self._add(4, "a whole run", ["the server can read the model"])
            self._probe(4, "that no message shows the final model", why=unfinished)
        self._omit(4, "that the server cannot decrypt", "random looks do not show it")

    def _reuse(self, trial: Trial) -> None:
        last = len(trial.scenes)
        uploads = {
            (round_, client): body
            for round_ in (_ZEROS, _ZEROS_AGAIN, last)
            for client, body in trial.uploads(round_).items()
        }
        for (first, ours), (second, theirs) in itertools.combinations(uploads.items(), 2):
            if field := traffic.related(ours, theirs):
                pair = " and ".join(f"client {c} in round {r}" for r, c in (first, second))
                self._add(3, "equal updates", [f"{pair} mask {field!r} alike"])
                break
        for what, round_ in (("clients and rounds", _ZEROS_AGAIN), ("a restart", last)):
            what, why = f"that masks differ across {what}", _unseen(trial, _ZEROS, round_)
            if why or _comparable(trial):
                self._probe(3, what, why=why)
            else:
                self._omit(3, what, _UNMASKED)

    def _rerun(self, main: Trial, group_key: bytes) -> Trial:
        """The same seed and updates, with other keys, workers and order of replies."""
        scheme: Any = self.scheme
        if scheme.exact and "workers" in registry.describe(scheme):
            scheme = replace(scheme, workers=1 if scheme.workers == 2 else 2)
        scenes = main.scenes[:_ZEROS]
        return Trial(scheme, scenes, taped=True, reverse=True, group_key=group_key).run()

    def _twin(self, main: Trial) -> None:
        title, order = "two runs with one seed", "replies in another order"
        if why := _unseen(main, _NOISE, _ZEROS):
            self._probe(1, title, why=why)
            self._probe(8, order, why=why)
            return
        key = main.seats[0]["group_key"]
        twin = self._rerun(main, key[4:] + key[:4])
        repeated = _alike(main, twin)
        if repeated and key and not _alike(main, self._rerun(main, b"")):
            self._add(1, "keys with their 4-byte words in another order", ["the masks are alike"])
        elif repeated:
            self._add(1, title, ["the masks are alike, so a key follows from the seed"])
        masks, why = f"that {title} have unrelated masks", _unseen(twin, _ZEROS)
        if why or _comparable(main):
            self._probe(1, masks, why=why)
        else:
            self._omit(1, masks, _UNMASKED)
        # The group key is the mod's own, so only `deal` could repeat one.
        ours, theirs = ({seat["secret"] for seat in t.seats} - {b""} for t in (main, twin))
        if ours & theirs:
            self._add(1, title, ["the same key is dealt in both"])
        if ours:
            self._probe(1, f"that {title} are dealt different keys", why=why)
        elif key and _comparable(main) and not (repeated or why):
            self._group_key(main, key)
        problems, untested = sums.judge(twin, _NOISE)
        self._add(8, order, problems * (not self._unsound))
        self._probe(8, order, why=self._unsound or untested)
        self._same(main, twin, 8, order)

    def _group_key(self, main: Trial, key: bytes) -> None:
        what, size = "that masks need more than one end of the group key", strength.KEY_BYTES - 1
        if not _alike(main, self._rerun(main, key), whole=False):
            self._omit(9, what, "they differ between runs with one group key")
            return
        other = bytes(byte ^ 0xFF for byte in key)
        ends = {"first": key[:size] + other[size:], "last": other[:-size] + key[-size:]}
        for end, partial in ends.items():
            twin = self._rerun(main, partial)
            if _alike(main, twin):
                title = f"group keys that share only their {end} {8 * size} bits"
                self._add(9, title, ["the masks are alike"])
            self._probe(9, what, why=_unseen(twin, _ZEROS))

    def _same(self, trial: Trial, other: Trial, rule: int, title: str) -> None:
        if not self.scheme.exact:
            return
        last = len(other.scenes)
        ours, theirs = trial.model(last), other.model(last)
        why = self._unsound or trial.stalled(last) or other.stalled(last)
        if ours and theirs and not why and not sums.identical(ours, theirs):
            self._add(rule, title, ["it is declared exact, and the bits differ"])
        self._probe(rule, "that an exact sum repeats bit for bit", why=why)

    def _dropouts(self, main: Trial) -> None:
        """A client is gone for good at each exchange, and at each that recovers from another."""
        what = "a client that drops out at each exchange in turn"
        if why := self._unsound or main.stalled(_NOISE):
            self._probe(8, what, why=why)
            return
        calm = list(main.exchanges[_NOISE].values())
        mid_round = 1 + [scene.title for scene in main.scenes].index(_MID_ROUND)
        troubled = list(main.exchanges[mid_round].values())
        faults: dict[str, dict[str, Any]] = {}
        for at, upload in enumerate(calm, 1):
            # The main run had the first exchange and the upload, with clients that could be back.
            if self.scheme.clients_serve or not (upload or at == 1):
                faults[f"a client that drops out at exchange {at}"] = {"leaves_at": at}
        for at in (at for at in range(2, len(troubled) + 1) if any(troubled[: at - 1])):
            title = f"a client that drops out at its upload, and another at exchange {at}"
            faults[title] = {"leaves_at": at, "vanish": [2]}
        if not faults:
            self._probe(8, what)
            return
        count = min(self._count, 32)
        scenes = [
            replace(conformance_scenes.ordinary(8, title, 5, count, seed), may_skip=True, **fault)
            for seed, (title, fault) in enumerate(faults.items())
        ]
        scenes.append(conformance_scenes.ordinary(8, "the round after a drop-out", 5, count, 8))
        self._run_trial(Trial(self.scheme, scenes), what)

    def _subset(self) -> None:
        """An honest server stops at `min_clients`, so the others' own refusal needs another."""
        what = f"a server that asks to open the sum of {subset.KEPT} clients"
        if self.scheme.clients_open or not (self.scheme.helpers() or self.scheme.clients_serve):
            self._omit(6, what, "the server consults nobody to open a sum")
            return
        scene = conformance_scenes.ordinary(6, what, 5, min(self._count, 32), 6)
        scenes = [scene, replace(scene, refused=range(subset.KEPT, 5)), scene]
        with subset.too_few(self.scheme, 2) as consulted:
            trial = Trial(self.scheme, scenes).run()
        problems, untested = sums.judge(trial, 2)
        why = self._unsound or trial.stalled(1) or untested
        self._probe(6, what, problems, why or "its aggregator consulted nobody" * (not consulted))

    def _headroom(self) -> None:
        """Five clients are in the main run. The first three sizes straddle one ciphertext."""
        for clients, excess in {2: 1, 3: 0, 4: -1, 8: None, 9: None}.items():
            block = self._block(clients).values
            count = min(90, 9 * block) if excess is None else max(block + excess, 1)
            scenes = [conformance_scenes.extremes(clients, count)]
            topic = f"{clients} clients at the limits"
            trial = self._run_trial(Trial(self.scheme, scenes), topic, optional=True)
            shared_key = self.scheme.clients_open and self.scheme.sum_bits(clients)
            if shared_key and self.scheme.exact and not _refused(trial):
                clear = Trial(self.scheme, scenes, clear=True).run()
                self._same(
                    trial, clear, 5, f"{scenes[0].title}, against the same codec in the clear"
                )

    def _state_dict(self) -> None:
        model, scenes = conformance_scenes.state_dict(3)
        topic = "steps against Flower's FedAdam, within the error bound"
        trial = Trial(self.scheme, scenes, model, True, evaluate=True)
        if _refused(self._run_trial(trial, topic, optional=True)):
            scenes = [replace(s, title=s.title.replace("FedAdam", "FedAvg")) for s in scenes]
            trial = self._run_trial(
                Trial(self.scheme, scenes, model, evaluate=True), "FedAvg's steps"
            )
        why = self._unsound or trial.stalled(len(scenes))
        self._probe(4, "the mean evaluation loss", sums.metric_faults(trial, len(scenes)), why)
        self._probe(7, "the shapes and dtypes of BatchNorm, tied and other tensors", why=why)
        if why or (final := trial.model(len(scenes))) is None:
            return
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
        scenes = [conformance_scenes.ordinary(5, title, 3, count, seed) for seed in range(rounds)]
        trial = self._run_trial(Trial(self.scheme, scenes, long_lived=True))
        grows = trial.stored.get(rounds, 0) > 1.1 * trial.stored.get(max(2, rounds // 10), math.inf)
        self._add(5, title, ["the nodes' state keeps growing"] * grows)
        why = self._unsound or trial.stalled(rounds)
        self._probe(5, "that the nodes' state levels off", why=why)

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
        self._probe(5, f"the refusal of 0, -1 and NaN for {', '.join([*names, 'min_clients'])}")

    def _strength(self, main: Trial) -> None:
        settings = list(strength.weak_settings(self.scheme))
        for name, value in settings:
            self._probe(9, f"that {name}={value} is refused without insecure=true")
            if not strength.admits(self.scheme, name, value, self._terms):
                self._add(9, f"{name}={value}", ["it is neither refused nor declared weak"])
        if not settings:
            self._omit(9, "weak settings", "none is named as a key's size, such as key_bits")
        if any(seat["secret"] for seat in main.seats):
            self._probe(9, "the length of dealt secrets", strength.short_secrets(main))
        if main.agreed:
            self._probe(9, "the length of keys from seat.agree", strength.short_agreements(main))

        what, zeros, noise = "the entropy of masks", main.uploads(_ZEROS), main.uploads(_NOISE)
        if why := _unseen(main, _NOISE, _ZEROS, _ZEROS_AGAIN):
            self._probe(9, what, why=why)
        elif 4 in self.threats.breaks:
            self._omit(9, what, "the scheme declares rule 4 broken")
        elif not traffic.masked([*zeros.values(), *main.uploads(_ZEROS_AGAIN).values()]):
            self._omit(9, what, _UNMASKED)
        else:
            for client in zeros.keys() & noise:
                self._probe(9, what, strength.weak_masks(zeros[client], noise[client]))
        self._omit(9, "the strength of the cipher and its parameters", "messages do not show it")


def _refused(trial: Trial) -> bool:
    return isinstance(trial.error, ConfigError) and not trial.round


def _unseen(trial: Trial, *rounds: int) -> str:
    """Why these rounds of a taped trial have no uploads to judge, if they have none."""
    for round_ in rounds:
        if why := trial.stalled(round_):
            return why
        if not any(trial.uploads(round_).values()):
            return "no exchange marked upload=True carried an update"
    return ""


def _comparable(trial: Trial) -> bool:
    return any(map(traffic.comparable, trial.uploads(_ZEROS).values()))


def _alike(trial: Trial, other: Trial, whole: bool = True) -> bool:
    """Whether a client masks any field alike in two runs, or if not `whole`, its update."""
    theirs = other.uploads(_ZEROS)
    return any(
        traffic.related(ours if whole else traffic.bulk(ours), theirs.get(client, {}))
        for client, ours in trial.uploads(_ZEROS).items()
    )


def check_scheme(scheme: registry.Spec, **settings: Any) -> CheckReport:
    """Run the shared scheme tests, as `blindsum check` does: `assert check_scheme(Mine)`.

    Args:
        scheme: A name, a class, its dotted path, or a mapping of `name` and settings.
        settings: The scheme's own settings, such as `bits`.
    """
    importable_here()
    return Suite(registry.build(scheme, settings)).run()
