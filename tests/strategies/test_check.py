import random
from dataclasses import dataclass, replace

import pytest

from blindsum.crypto._flashe import Masks
from blindsum.crypto._sealing import derive
from blindsum.sim import check_scheme
from blindsum.sim._check import _suite
from blindsum.sim._cli import main
from blindsum.strategies import _registry
from blindsum.strategies.scheme import Cipher, Keys, QuantizedScheme, shared_key_threats


@pytest.mark.parametrize("name", _registry.names())
def test_a_registered_scheme_breaks_exactly_the_rules_that_it_declares(name):
    scheme = _registry.build(name)
    report = check_scheme(name, **({"workers": 1} if hasattr(scheme, "workers") else {}))
    assert report
    assert report.broken == set(scheme.threat_model().breaks)
    assert scheme.threat_model().baseline or not report.broken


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


@pytest.fixture
def short(monkeypatch):
    monkeypatch.setattr(_suite, "_ROUNDS", 3)


@pytest.mark.parametrize(
    ("scheme", "rule", "reason"),
    [
        (NoHeadroom, 5, "values at the limits or zero"),
        (ReusedMask, 3, "client 0 in round 2 and client 0 in round 3 mask 'values' alike"),
        (InTheClear, 4, "their uploads can be told apart"),
        (IgnoresDropouts, 8, "On a client that drops out in mid-round"),
        (KeyFromSeed, 1, "a key follows from the seed"),
        (KeyFromGlobalGenerator, 1, "the same key is dealt in both"),
        (FoldedKey, 1, "4-byte words in another order"),
        (PublishedKey, 2, "a dealt key crosses the server unsealed"),
    ],
)
def test_a_broken_scheme_fails_for_the_right_reason(short, scheme, rule, reason):
    report = check_scheme(scheme)
    assert not report
    assert report.broken == {rule}
    assert any(reason in str(finding) for finding in report.findings)


def test_a_declared_breach_that_is_not_found_fails_too(short):
    report = check_scheme(FalseConfession)
    assert not report
    assert not report.findings
    assert "DECLARED, NOT FOUND" in repr(report)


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
