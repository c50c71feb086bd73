import logging
import math
import os
import random
import runpy
from dataclasses import dataclass, replace
from hashlib import shake_256
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAdam

from blindsum.crypto.common.sealing import derive
from blindsum.crypto.masking.flashe import Masks
from blindsum.sim import check_scheme
from blindsum.sim.cli.main import main
from blindsum.sim.conformance import scenes as conformance_scenes
from blindsum.sim.conformance import suite, sums, traffic
from blindsum.sim.conformance.trial import Trial
from blindsum.strategies.protocol import registry
from blindsum.strategies.scheme import (
    Aggregator,
    Cipher,
    Client,
    ErrorBound,
    FixedCodec,
    Keys,
    MessageError,
    Prg,
    QuantizedScheme,
    shared_key_threats,
)
from damage import SMALL_FLHHE

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples/own_scheme/unmasker.py"))


def verdicts(report):
    """By rule: the verdict, and what follows it."""
    return {int(rule[0]): (verdict, detail) for rule, verdict, detail in report._rows()}


@pytest.mark.parametrize("name", registry.names())
def test_a_registered_scheme_breaks_exactly_the_rules_that_it_declares(name, monkeypatch):
    if name not in ("flashe", "ckks"):  # One exact scheme and one inexact have the long run whole.
        monkeypatch.setattr(suite, "_ROUNDS", 20)
    scheme = registry.build(name)
    # What FLHHE's ring changes is tested at its real size with the cipher.
    small = SMALL_FLHHE if name == "flhhe" and not os.environ.get("BLINDSUM_SLOW") else {}
    report = check_scheme(name, **({"workers": 1} if hasattr(scheme, "workers") else {}) | small)
    assert report
    assert report.broken == set(scheme.threat_model().breaks) | ({9} if small else set())
    assert scheme.threat_model().baseline or not scheme.threat_model().breaks
    for verdict, detail in verdicts(report).values():
        start = {"not tested": "Not tested, since", "declared": "The scheme says: "}
        assert start.get(verdict, "Tested: ") in detail
    if name == "committee":
        assert {verdict for verdict, _ in verdicts(report).values()} <= {"kept", "not tested"}
        assert "Not tested" not in verdicts(report)[6][1] + verdicts(report)[8][1]


@dataclass(frozen=True)
class Masked(Cipher):
    scheme: "Sound"

    def masks(self, job, seat):
        return Masks(self.scheme.key(seat), self.scheme.nonce(job.turn))

    def encrypt(self, values, job, seat):
        return self.masks(job, seat).encrypt(values, seat.party, job.ring)

    def decrypt(self, payload, slots, job, seat):
        return self.masks(job, seat).decrypt(payload, self.scheme.summed(slots, job), job.ring)


@dataclass(frozen=True)
class Sound(QuantizedScheme):
    name = "sound"

    def key(self, seat):
        return derive(seat.group_key, b"test")

    def nonce(self, turn):
        return turn.nonce()

    def summed(self, slots, job):
        return slots

    def cipher(self, terms):
        return Masked(self)

    def threat_model(self):
        return shared_key_threats("AES-256")


class NoHeadroom(Sound):
    def width(self, clients):
        return self.bits


class ReusedMask(Sound):
    def nonce(self, turn):
        return bytes(8)


class InTheClear(Sound):
    def cipher(self, terms):
        return Cipher()


class IgnoresDropouts(Sound):
    def summed(self, slots, job):
        return job.invited


class KeyFromSeed(Sound):
    def key(self, seat):
        return derive(b"%d" % seat.terms.seed, b"test")


class KeyFromGlobalGenerator(Sound):
    def deal(self, terms):
        return Keys(b"", [random.randbytes(32)] * terms.clients)

    def key(self, seat):
        return seat.secret


class FoldedKey(Sound):
    def key(self, seat):
        words = sorted(seat.group_key[start : start + 4] for start in range(0, 32, 4))
        return b"".join(words)


class PublishedKey(KeyFromGlobalGenerator):
    def deal(self, terms):
        key = random.SystemRandom().randbytes(32)
        return Keys(key, [key] * terms.clients)


class FalseConfession(Sound):
    def threat_model(self):
        return replace(super().threat_model(), breaks={3: "it says so"})


class ShortSecret(KeyFromGlobalGenerator):
    def deal(self, terms):
        return Keys(b"", [os.urandom(8)] * terms.clients)

    def key(self, seat):
        return derive(seat.secret, b"test")


class PaddedSecret(ShortSecret):
    def deal(self, terms):
        return Keys(b"", [os.urandom(4) + bytes(28)] * terms.clients)


class TruncatedKey(Sound):
    def key(self, seat):
        return derive(seat.group_key[:8], b"test")


@dataclass(frozen=True)
class WeakSetting(Sound):
    key_bits: int = 256

    def __post_init__(self):
        super().__post_init__()
        if not self.key_bits > 0:
            raise ValueError("key_bits must be positive")


class LoggedKey(Sound):
    def install(self, seat):
        logging.getLogger(__name__).debug("key %s", seat.group_key.hex())


class NoBound(Sound):
    def error_bound(self, terms):
        return ErrorBound(math.inf)


@dataclass(frozen=True)
class Rejecting(Masked):
    def add(self, total, payload, slot):
        raise MessageError("the tag has the wrong length")


class RejectsAll(Sound):
    def cipher(self, terms):
        return Rejecting(self)


class Helped(EXAMPLE["Unmasker"]):
    """The example, whose helper removes the masks."""

    name = "helped"


class OpensTwo(Helped):
    def serve(self, seat, turn, request):
        terms = replace(seat.terms, min_clients=1)
        return super().serve(replace(seat, terms=terms), turn, request)


class Altered(EXAMPLE["Aggregator"]):
    def __init__(self, change):
        self.change = change

    def collect(self, round_):
        return self.change(super().collect(round_), round_)


class BlamesClipping(Helped):
    def aggregator(self, terms, public):
        return Altered(lambda x, _: replace(x, values=-x.values, notes={"clipped": 1e9}))


class IgnoresAdam(Helped):
    def aggregator(self, terms, public):
        return Altered(lambda mean, _: replace(mean, stepped=True))


class Adding(EXAMPLE["Client"]):
    def upload(self, update, request):
        return super().upload(update, request) | {"more": self.more(int(update.weight))}


class CountInBytes(Helped):
    class client(Adding):
        def more(self, count):
            return count.to_bytes(8, "little")


class CountOfOneClient(Helped):
    class client(Adding):
        def more(self, count):
            return count if self.seat.party == 3 else 0


class PairClient(Client):
    """It masks only the values, so the codec cannot tell that a mask is left."""

    def steps(self):
        return [lambda update, request: {}, self.upload, self.recover]

    def masks(self, others):
        total = np.zeros(self.terms.layout.count, np.uint64)
        for other in set(others) - {self.seat.party}:
            mask = Prg(self.seat.agree(other, b"mask"), self.turn.nonce()).words(len(total))
            total += mask if other < self.seat.party else -mask
        return total

    def upload(self, update, request):
        vector, masks = FixedCodec(self.terms).encode(update), self.masks(request["slots"])
        head = np.split(vector, [len(vector) - len(masks)])[0]
        vector[len(head) :] += masks
        head += Prg(bytes(32), self.turn.nonce(self.seat.party)).words(len(head))
        return {"words": vector}

    def recover(self, update, request):
        return {"words": self.masks(request["lost"])}


class PairAggregator(Aggregator):
    def __init__(self, recovers):
        self.recovers = recovers

    def collect(self, round_):
        codec, count, rows = FixedCodec(round_.terms), round_.terms.layout.count, []

        def words(reply, length):
            if len(reply["words"]) != length:
                raise MessageError("short or oversized reply")
            return reply["words"]

        def upload(slot, reply):
            row = words(reply, codec.length(round_))
            head = Prg(bytes(32), round_.turn.nonce(slot)).words(len(row) - count)
            rows.append(row - np.pad(head, (0, count)))

        def recover(slot, reply):
            rows.append(np.pad(-words(reply, count), (len(rows[0]) - count, 0)))

        round_.ask({}, lambda slot, reply: None)
        invited = round_.slots
        round_.ask({"slots": invited}, upload, upload=True)
        if self.recovers and (lost := sorted(set(invited) - set(round_.slots))):
            round_.ask({"lost": lost}, recover)
        return codec.decode(sum(rows), len(round_.uploaded))


class NoRecovery(Helped):
    """Pairwise masks, of which a drop-out leaves some in the sum."""

    client, recovers = PairClient, False

    def helpers(self):
        return ()

    def error_bound(self, terms):
        return FixedCodec(terms).error_bound()

    def aggregator(self, terms, public):
        return PairAggregator(self.recovers)


class RecoversOnce(NoRecovery):
    """The others remove a lost client's masks, and nobody removes those of one who leaves then."""

    recovers = True


class MembersOpenTwo(registry.find("committee")):
    name = "careless"

    def serve(self, seat, turn, request):
        terms = replace(seat.terms, min_clients=1)
        return super().serve(replace(seat, terms=terms), turn, request)


@pytest.fixture
def short(monkeypatch):
    monkeypatch.setattr(suite, "_ROUNDS", 3)


@pytest.mark.parametrize(
    ("scheme", "rule", "reason"),
    [
        (NoHeadroom, 5, "either the sum wraps for lack of headroom"),
        (NoRecovery, 8, "On a client that drops out in mid-round"),
        (RecoversOnce, 8, "at its upload, and another at exchange 3: 32 value(s) miss"),
        (MembersOpenTwo, 6, "a sum of 2 clients was opened"),
        (ReusedMask, 3, "client 0 in round 2 and client 0 in round 3 mask 'values' alike"),
        (InTheClear, 4, "their uploads can be told apart"),
        (CountInBytes, 4, "the server can read a client's sample count"),
        (CountOfOneClient, 4, "the server can read a client's sample count"),
        (IgnoresDropouts, 8, "On a client that drops out in mid-round"),
        (KeyFromSeed, 1, "a key follows from the seed"),
        (KeyFromGlobalGenerator, 1, "the same key is dealt in both"),
        (FoldedKey, 1, "4-byte words in another order"),
        (PublishedKey, 2, "a dealt key crosses the server unsealed"),
        (LoggedKey, 2, "a group key is in the log"),
        (NoBound, 5, "is not finite"),
        (BlamesClipping, 5, "clipping cannot explain"),
        (OpensTwo, 6, "a sum of 2 clients was opened"),
        (IgnoresAdam, 7, "miss the error bound"),
        (ShortSecret, 9, "dealt secrets: one holds 64 bits at most"),
        (PaddedSecret, 9, "dealt secrets: one holds"),
        (TruncatedKey, 9, "share only their first 120 bits"),
        (WeakSetting, 9, "key_bits=64: it is neither refused nor declared weak"),
    ],
)
def test_a_broken_scheme_fails_for_the_right_reason(short, scheme, rule, reason):
    report = check_scheme(scheme)
    assert not report
    assert report.broken == {rule}
    assert any(reason in str(finding) for finding in report.findings)


def test_padding_that_spells_a_sample_count_by_chance_is_no_leak(short):
    class Padded(Helped):
        class client(Adding):
            def more(self, count):
                own = (self.turn.round, self.seat.party) == (1, 0)
                last = conformance_scenes.WEIGHTS[0 if own else (self.seat.party + 1) % 5]
                return os.urandom(30) + last.to_bytes(2, "little") + bytes(20)

    assert check_scheme(Padded)


def test_a_client_that_serves_is_lost_at_each_exchange_in_turn():
    scenes = [
        replace(conformance_scenes.ordinary(8, "", 5, 8, at), leaves_at=at) for at in (1, 2, 3, 4)
    ]
    trial = Trial(registry.build("committee"), scenes, taped=True).run()
    for round_, scene in enumerate(scenes, 1):
        answered = [e for e in trial.tape if e.party == 0 and e.asked.get("turn", [0])[0] == round_]
        assert [e.asked["do"] for e in answered] == ["step", "serve", "step"][: round_ - 1]
        assert (scene.vanish, scene.late) == (([0], ()) if round_ < 4 else ((), [0]))
        assert not trial.stalled(round_)
        assert sums.judge(trial, round_) == ([], "")


@pytest.mark.parametrize(("late", "right"), [([0], True), ([1], False), ([], False)])
def test_only_the_late_drop_out_may_be_missing_from_the_sum(late, right):
    scene = replace(conformance_scenes.ordinary(8, "", 5, 8, 0), silent=[0])
    trial = Trial(registry.build("quantized"), [scene]).run()
    scene.silent, scene.late = (), late
    assert (not sums.judge(trial, 1).problems) == right


def test_a_declared_breach_that_is_not_found_fails_too(short):
    report = check_scheme(FalseConfession)
    assert not report
    assert not report.findings
    assert "DECLARED, NOT FOUND" in repr(report)


def with_mask(monkeypatch, mask):
    monkeypatch.setitem(EXAMPLE["mask"].__globals__, "mask", mask)


def stream(key, turn, count):
    return np.frombuffer(shake_256(key + turn.nonce()).digest(8 * count), "<i8")


@pytest.mark.parametrize(
    ("mask", "reason"),
    [
        (lambda agree, turn, n: stream(agree(8), turn, n), "longest has 64 bits"),
        (lambda agree, turn, n: np.resize(stream(agree(32), turn, 64), n), "the mask repeats"),
        (lambda agree, turn, n: stream(agree(32), turn, n) & 0xFFFF, "has low entropy"),
    ],
)
def test_a_weak_mask_breaks_rule_9(short, monkeypatch, mask, reason):
    class Dealt(Helped):
        dealer = "client"  # Sealing the group key makes the parties agree long keys too.

    def weak(seat, peer, turn, count):
        return mask(lambda size: seat.agree(peer, b"mask", size), turn, count)

    with_mask(monkeypatch, weak)
    report = check_scheme(Dealt)
    assert not report
    assert any(finding.rule == 9 and reason in finding.problem for finding in report.findings)


def test_a_short_nonce_beside_a_long_key_is_no_weakness(short, monkeypatch):
    def mask(seat, peer, turn, count):
        return stream(seat.agree(peer, b"mask") + seat.agree(peer, b"nonce", 12), turn, count)

    with_mask(monkeypatch, mask)
    assert check_scheme(Helped)


def test_an_agreed_key_in_a_message_breaks_rule_2(short):
    class Telling(Helped):
        def serve(self, seat, turn, request):
            return super().serve(seat, turn, request) | {"key": seat.agree(0, b"mask")}

    assert "an agreed key crosses the server unsealed" in verdicts(check_scheme(Telling))[2][1]


def test_a_reused_mask_is_found_in_a_list_of_numbers():
    words = np.random.default_rng(0).integers(2**62, size=(2, 100)).tolist()
    assert traffic.related({"words": words[0]}, {"words": words[0]}) == "words"
    assert not traffic.related({"words": words[0]}, {"words": words[1]})


def test_skipped_rounds_keep_no_rule_and_show_the_schemes_own_reason(short):
    report = check_scheme(RejectsAll)
    rules = verdicts(report)
    assert "kept" not in [verdict for verdict, _ in rules.values()]
    assert [rules[rule][0] for rule in (1, 2, 3, 4, 6, 7, 8)] == ["not tested"] * 7
    assert "the tag has the wrong length" in rules[5][1]
    assert "the tag has the wrong length" in str(report.findings[0])


def test_a_scheme_cannot_pass_by_declaring_that_it_sums_nothing(short):
    class Confessed(RejectsAll):
        def threat_model(self):
            return replace(super().threat_model(), breaks={5: "it sums nothing"})

    report = check_scheme(Confessed)
    assert report.broken == {5}
    assert not report


def test_rounds_that_never_ran_keep_no_rule(short):
    class Crashing(Helped):
        def aggregator(self, terms, public):
            return Altered(lambda mean, round_: [mean, mean, mean, mean][round_.turn.round])

    rules = verdicts(check_scheme(Crashing))
    assert [rules[rule][0] for rule in (3, 6, 8)] == ["partly tested"] * 3
    assert "Not tested, since the run ended with IndexError" in rules[8][1]


def test_a_bound_that_allows_any_mean_does_not_keep_rule_5(short):
    class Loose(Sound):
        def error_bound(self, terms):
            return ErrorBound(10.0)

    verdict, detail = verdicts(check_scheme(Loose))[5]
    assert verdict == "partly tested"
    assert "the error bound would allow a mean of zero" in detail


def test_a_declared_weakness_is_not_reported_as_found(short):
    class Weak(Sound):
        def threat_model(self):
            return replace(super().threat_model(), breaks={9: "a home-made cipher"})

    report = check_scheme(Weak)
    assert report
    assert (report.broken, report.findings) == ({9}, [])
    assert verdicts(report)[9][0] == "declared"
    assert "The scheme says: a home-made cipher." in repr(report)
    assert "uploads look random" in verdicts(report)[4][1]


def test_a_scheme_without_keys_keeps_no_rule_about_them(short):
    report = check_scheme("plain")
    assert report
    assert [verdicts(report)[rule][0] for rule in (1, 9)] == ["not tested"] * 2


def test_the_interval_for_fedadam_is_narrow_and_holds_flowers_own_step():
    model, scenes = conformance_scenes.state_dict(3)
    trial = Trial(registry.build("flashe"), scenes, model, adam=True).run()
    tensor, flower = trial.terms.layout.tensors[0], FedAdam()
    weights = model[tensor.name].astype(float)

    def reply(update, count):
        arrays = ArrayRecord({"w": Array(weights + update[tensor.name])})
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": count})})
        return Message(content=content, metadata=Metadata(1, "", 1, 1, "", "", 0, 1, "train"))

    for round_, scene in enumerate(scenes, 1):
        flower.current_arrays = {"w": weights}
        arrays, _ = flower.aggregate_train(round_, list(map(reply, scene.updates, scene.weights)))
        step, weights = (arrays["w"].numpy() - weights).ravel(), arrays["w"].numpy()
        low, high = sums._step(trial, round_, tensor, clipping=False)
        assert ((low <= step) & (step <= high)).all()
        assert (high - low).max() < 0.01 * np.abs(step).max()


def test_the_command_exits_with_the_verdict(short, capsys):
    assert main(["check", "scheme=flashe", "scheme.bits=8", "scheme.masking=single"]) == 0
    assert "flashe passes" in capsys.readouterr().out
    assert main(["check", f"scheme={__name__}.InTheClear"]) == 1
    assert "BROKEN" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "scheme=NAME"),
        (["rounds=3"], "not 'rounds=3'"),
        (["scheme=flash"], "Did you mean 'flashe'"),
        (["scheme=flashe", "scheme.bit=8"], "Did you mean 'bits'"),
        (["scheme=flashe,plain"], "one value each"),
        (["scheme=no.such.Class"], "Cannot import"),
    ],
)
def test_the_command_names_a_mistake(arguments, message, capsys):
    assert main(["check", *arguments]) == 2
    assert message in capsys.readouterr().err
