"""A node keeps its secrets, and the clients their model, whatever the server sends."""

from dataclasses import dataclass

import numpy as np
import pytest
import xxhash
from flwr.serverapp.strategy import FedAvg
from numpy.testing import assert_allclose

from blindsum.crypto.common.errors import ConfigError
from blindsum.sim import secure_mean
from blindsum.sim.conformance.tap import blobs, copy, replaced
from blindsum.strategies import scheme as api
from blindsum.strategies import secure_mod
from blindsum.strategies.common.wire import from_bytes, to_bitmap, to_bytes
from blindsum.strategies.integer_sum.shared_key import SharedKeyCollector
from blindsum.strategies.protocol import messages, open_report
from support import Federation, clear_mean

CLOSE = {"atol": 2e-4}
FAST = {"paillier": {"key_bits": 512, "insecure": True}}
FAST["batchcrypt"] = FAST["paillier"]


def total(clients, rounds):
    return sum(clear_mean(clients, round_) for round_ in rounds)


def flipped(data, at=-1):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def state(federation, party):
    records = federation.grid.contexts[party].state.array_records
    return {name: [array.data for array in record.values()] for name, record in records.items()}


@pytest.mark.parametrize(("scheme", "party"), [("flashe", 0), ("falkor", 0), ("falkor", 4)])
def test_a_refused_welcome_changes_nothing(scheme, party):
    federation, answers = Federation(4, scheme), []

    def renamed(action, **change):
        """The node's own request under another run's name, with its fresh key in the roster."""
        old = next(e for e in federation.asked(action) if e.party == party)
        session = to_bytes(from_bytes(old.asked["session"]) | {"run": "another"})
        packet = old.asked | {"run": "another", "session": session} | change
        if "roster" in packet:
            first = next(e for e in federation.asked("hello") if e.party == party).answer["key"]
            packet["roster"]["keys"] = packet["roster"]["keys"].replace(first, answers[0])
        return old._replace(reply=federation.grid.resend(copy(old.request, packet)))

    def route(exchange):
        if exchange.party == party and exchange.asked["do"] in ("step", "serve") and not answers:
            answers.append(renamed("hello").answer["key"])
            before = state(federation, party)
            keys = {"sealed": renamed("deal").answer["sealed"][0]} if scheme == "flashe" else {}
            # One is refused as it is read, and the other only after its keys are installed.
            for fault in (
                {"rounds": None},
                {"model": {"version": 0, "tensors": [], "moments": []}},
            ):
                answers.append(renamed("welcome", **keys | fault).reply.error.reason)
                assert state(federation, party) == before
            answers.append(federation.grid.resend(exchange.request).error.reason)
        return [exchange.reply]

    federation.route = route
    federation.run(1)
    for reason, expected in zip(answers[1:], ["rounds", "the run's tensors", "stale"], strict=True):
        assert expected in reason


def tampered_sum(federation, field, parties, change=flipped, round_=1):
    """These clients get a sum that the server has changed, under a right checksum."""

    def alter(party, request):
        for at, entry in enumerate(request.get("news", {}).get("sums", ())):
            if party in parties and entry["turn"][:2] == [round_, "train"]:
                path = next(
                    path for path in blobs(entry) if "/".join(map(str, path)).endswith(field)
                )
                new = change(blobs(entry)[path])
                return replaced(request, ("news", "sums", at, *path), new)
        return None

    federation.alter = alter


def with_checksum(data):
    """A lattice ciphertext with some bytes changed, which its own checksum does not show."""
    body = bytearray(data[:-4])
    body[len(body) // 2 : len(body) // 2 + 32] = bytes(32)
    body = bytes(body)
    return body + xxhash.xxh3_64_digest(body)[:4]


@pytest.mark.parametrize("scheme", ["flashe", "bfv", "ckks", "paillier", "batchcrypt"])
def test_a_key_that_fails_to_open_a_sum_is_given_up_and_says_nothing_of_how(scheme):
    federation, probes = Federation(4, scheme, insecure=True), []
    change = with_checksum if scheme in ("bfv", "ckks") else lambda data: flipped(data, 30)
    tampered_sum(federation, "total/values", {1}, change)

    def route(exchange):
        if exchange.reply.has_error() and not probes:
            federation.alter = lambda party, request: None
            probes.extend([exchange.reply, federation.grid.resend(exchange.request)])
            assert not federation.grid.store(1).get("seat")
        return [exchange.reply]

    federation.route = route
    federation.run(3, **FAST.get(scheme, {}))
    assert [probe.error.reason for probe in probes] == [
        "client 1: a sum does not open, so its key is given up",
        "client 1: this node holds no key for the run",
    ]
    assert len(federation.final) == 4
    assert_allclose(federation.model(), federation.expected(), **CLOSE)


@pytest.mark.parametrize("round_", [1, 3])
@pytest.mark.parametrize("field", ["values", "total/numbers", "ranges/numbers"])
@pytest.mark.parametrize("evaluate", [0.0, 1.0])
def test_a_sum_that_does_not_open_costs_one_round(field, round_, evaluate):
    federation = Federation(4)
    tampered_sum(federation, field, range(4), lambda data: flipped(data, 3), round_)
    federation.run(3, FedAvg(fraction_evaluate=evaluate))
    assert federation.said(f"Round {round_} (train) is skipped: its sum did not open")
    assert len(federation.final) == 4
    assert_allclose(federation.model(), total(range(4), {1, 2, 3} - {round_}), **CLOSE)


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("flashe", {}),
        ("flashe", {"bits": 40}),
        ("flashe", {"sparsity": 0.5}),
        ("flashe", {"sparsity": 0.5, "min_per_coordinate": 2}),
        ("bfv", {}),
        ("paillier", FAST["paillier"]),
        ("batchcrypt", FAST["paillier"]),
    ],
)
def test_the_server_cannot_add_a_valid_ciphertext_to_an_exact_sum(scheme, settings, monkeypatch):
    federation, gather = Federation(5, scheme, insecure=True), SharedKeyCollector._gather

    def swapping(self, round_, job, length, add):
        """In round 1, client 0's vector of values is added in place of client 1's."""
        first = {}

        def swap(slot, reply):
            first.setdefault("values", reply.get("values"))
            add(slot, reply | first if (round_.turn.round, slot) == (1, 1) else reply)

        return gather(self, round_, job, length, swap)

    monkeypatch.setattr(SharedKeyCollector, "_gather", swapping)
    federation.run(2, **settings)
    assert federation.said("Round 1 (train) is skipped: its sum did not open")
    assert not np.any(federation.seen[2][0])
    assert np.abs(federation.model()).max() < 0.2


def test_clients_that_were_given_different_models_make_no_sum():
    federation = Federation(4)

    def alter(party, request):
        if party == 2 and "model" in request:
            return replaced(request, ("model", "tensors", 0), np.ones(40, "f").tobytes())
        return None

    def route(exchange):
        """The server also hides that client 2's inputs differ."""
        if "inputs" not in exchange.answer:
            return [exchange.reply]
        first = next(e for e in federation.tape if "inputs" in e.answer).answer["inputs"]
        return [copy(exchange.reply, exchange.answer | {"inputs": first})]

    federation.alter, federation.route = alter, route
    with pytest.raises(ValueError, match="No round changed the model"):
        federation.run(2)
    assert not federation.final


def test_a_server_cannot_ask_for_sums_in_the_clear():
    federation = Federation(3, insecure=True)

    def alter(party, request):
        if "session" not in request:
            return None
        session = from_bytes(request["session"])
        session["terms"]["projected"] = True
        return request | {"session": to_bytes(session)}

    federation.alter = alter
    with pytest.raises(ConfigError, match="cannot ask for sums in the clear"):
        federation.run(1)


def test_a_shared_key_scheme_with_no_dealer_is_refused():
    @dataclass(frozen=True)
    class Keyless(api.QuantizedScheme):
        name, dealer = "keyless", None

        def threat_model(self):
            return api.shared_key_threats("nothing")

        def cipher(self, terms):
            return api.Cipher()

    with pytest.raises(ConfigError, match="Set its dealer"):
        secure_mean([np.ones(3)] * 3, Keyless)


def test_configuring_twice_keeps_the_first_choices():
    pinned = secure_mod.configure(key="site.key", peers=["a line"], min_clients=10, accept="bfv")
    again = pinned.configure(on_model=print)
    assert again._policy == pinned._policy
    assert again.configure(min_clients=4)._on_model is print
    assert again.configure(key=None, peers=None)._policy.min_clients == 10


def test_the_server_gets_the_metrics_of_only_one_set_of_clients(monkeypatch):
    """Clients 0 and 1 get the sum of all five, and the others that of all but client 4."""
    federation, collect, without = Federation(5), api.IntegerAggregator.collect, {}
    federation.metrics = lambda client, round_: {"loss": 0.123456789 * (client + 1)}

    class Replay:
        def __init__(self, round_, skipped):
            self.terms, self.turn, self.extras = round_.terms, round_.turn, round_.extras
            self.slots, self.step, self.skipped = list(range(5)), 0, skipped
            self.counts = round_.counts

        def ask(self, request, absorb, upload=False):
            for e in federation.asked("step"):
                if e.asked["step"] == self.step and not (upload and e.party == self.skipped):
                    absorb(e.party, e.answer["body"])
            self.step += 1

    def twice(self, round_):
        whole = collect(self, round_)
        without.update(sum=collect(self, Replay(round_, 4)), slots=to_bitmap(range(4)))
        return whole

    def alter(party, request):
        if party < 2 or not request.get("news", {}).get("sums"):
            return None
        return replaced(request, ("news", "sums", 0), request["news"]["sums"][0] | without)

    monkeypatch.setattr(api.IntegerAggregator, "collect", twice)
    federation.alter = alter
    result = federation.run(1)
    losses = [0.123456789 * (client + 1) for client in range(5)]
    means = [np.average(losses[:n], weights=[10 + 7 * c for c in range(n)]) for n in (4, 5)]
    replies = to_bytes({"": [exchange.answer for exchange in federation.asked("finish")]})
    assert not any(f"{mean:.9f}"[:7].encode() in replies for mean in means)
    assert result.train_metrics_clientapp[1]["loss"] == pytest.approx(means[0])

    parts = {
        e.party: messages.Testimony(**e.answer["testimony"][0]) for e in federation.asked("finish")
    }
    assert open_report({0: parts[0], 1: parts[1], 2: parts[2]}, range(5)) is None


@pytest.mark.parametrize("scheme", ["flashe", "falkor"])
@pytest.mark.parametrize("form", [float, np.float32, lambda share: 100 * share])
def test_a_mean_accuracy_does_not_give_away_the_total_count(scheme, form):
    counts = [731, 283, 419, 557, 613, 947, 349, 877]
    federation = Federation(8, {"name": scheme}, accept=scheme)
    federation.weight = counts.__getitem__

    def correct(client, round_):
        return int(np.random.default_rng([client, round_]).binomial(counts[client], 0.8))

    federation.metrics = lambda c, r: {
        "accuracy": float(form(correct(c, r) / counts[c])),
        "lr": 0.01,
    }
    result = federation.run(8, FedAvg(fraction_train=0.5, fraction_evaluate=0.0))
    whole = 0
    for round_, metrics in result.train_metrics_clientapp.items():
        size = sum(counts[client] for client in federation.seen[round_])
        right = metrics["accuracy"] / form(1.0) * size
        assert right == pytest.approx(
            sum(correct(c, round_) for c in federation.seen[round_]), abs=2
        )
        assert metrics["lr"] == pytest.approx(0.01, rel=1e-9)
        whole += abs(right - round(right)) < 1e-3
    assert len(result.train_metrics_clientapp) == 8
    assert whole <= 3  # Each has a chance of 0.002.
