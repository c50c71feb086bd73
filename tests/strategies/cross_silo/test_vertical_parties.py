import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.bigint import rsa
from blindsum.crypto.common.errors import MessageError
from blindsum.crypto.paillier import EncryptedArray, PublicKey
from blindsum.sim.cross_silo.dispatch import TASKS
from blindsum.sim.engine.local_grid import LocalGrid
from blindsum.strategies.common.wire import to_bytes, unwrap, wrap
from blindsum.strategies.cross_silo import psi
from blindsum.strategies.cross_silo.arbitration import arbiter
from blindsum.strategies.cross_silo.boost import SecureBoost
from blindsum.strategies.cross_silo.logreg import VerticalLogreg
from blindsum.strategies.cross_silo.party import Party, Protection
from blindsum.strategies.cross_silo.relay import Relay
from blindsum.strategies.cross_silo.table import PartyTable
from blindsum.strategies.cross_silo.threats import threat_model


class Recorded(Party):
    """Keeps what it sent, by kind, before it was sealed."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.sent = {}

    def send(self, receiver, contents):
        self.sent.setdefault(type(contents).__name__, []).append(contents)
        super().send(receiver, contents)


def unchanged(packet):
    return packet


def run_rounds(programs, bits=512, on_request=unchanged, on_reply=unchanged):
    parties = [
        Recorded(i, program, Protection(bits, insecure=True)) for i, program in enumerate(programs)
    ]

    def node(message, context):
        message.content = wrap(on_request(unwrap(message.content)))
        reply = parties[context.node_config["partition-id"]](message, context)
        reply.content = wrap(on_reply(unwrap(reply.content)))
        return reply

    with LocalGrid(node, 2, ["arbiter"] * (len(programs) - 2), _strict=True) as grid:
        relay = Relay(grid, grid.nodes, 2)
        relay.run_round()
        relay.run_round()
    return parties


def tables():
    rng, names = np.random.default_rng(0), [str(i) for i in range(40)]
    labels = np.arange(40) % 2
    return [PartyTable(names, "ab", rng.normal(size=(40, 2)), y) for y in (labels, labels[:0])]


def numbers(public, data):
    return [int(c) for c in EncryptedArray.from_bytes(public, data)._ciphertexts()]


identifiers = st.lists(st.text("aé李\0", max_size=2), max_size=25)


@given(identifiers, identifiers, st.sampled_from([None, 256]))
def test_both_parties_find_exactly_the_common_ids_in_one_order(ours, theirs, bits):
    guest, host = run_rounds([psi.program(ours), psi.program(theirs)], bits)
    found = [ours[row] for row in guest.model["rows"]]
    assert found == [theirs[row] for row in host.model["rows"]] == sorted({*ours} & {*theirs})


def test_no_party_can_test_a_guess_at_the_others_ids_alone():
    ours, theirs = ["shared-id", "guest-only", "guest-only"], ["host-only", "shared-id"] * 2
    guest, host = run_rounds([psi.program(ours), psi.program(theirs)])
    key = rsa.RsaPublicKey.from_bytes(host.sent["RsaKey"][0].key, 512)
    everything = to_bytes({"guest": guest.sent, "host": host.sent})
    for name in (name.encode() for name in ours + theirs):
        (digest,) = key.digests([name])
        guesses = [name, hashlib.sha256(name).digest(), key.write([digest]), *key.tags([digest])]
        assert not any(guess in everything for guess in guesses)
    # Nor does the host's key help it: no signature that it made is one of an id.
    (message,) = host.sent["HostTags"]
    signed = {pow(s, 65537, key.n) for s in key.read(message.signatures)}
    assert len(signed) == 2
    assert not signed & set(key.digests(name.encode() for name in ours))
    assert message.tags[:32] < message.tags[32:]
    assert len(message.tags) == 64


@pytest.mark.parametrize("task", TASKS)
def test_the_manual_states_each_threat_model_as_recorded(task):
    table = "".join(f"| {name} | {text} |\n" for name, text in threat_model(task)._rows())
    assert table in (Path(__file__).parents[3] / "docs" / "flash.md").read_text("utf-8")


def test_the_server_cannot_read_even_a_clear_message():
    seen = []
    programs = [psi.program(["recognisable"]), psi.program(["recognisable"])]
    _, host = run_rounds(programs, None, lambda request: seen.append(to_bytes(request)) or request)
    assert b"recognisable" in to_bytes(host.sent)
    assert b"recognisable" not in b"".join(seen)


@pytest.mark.parametrize(("copies", "message"), [(2, "does not open"), (0, "nobody has sent")])
def test_a_repeated_or_lost_message_stops_the_run(copies, message):
    def relayed(request):
        return request | {"messages": request.get("messages", []) * copies}

    with pytest.raises(MessageError, match=message):
        run_rounds([psi.program(["a"]), psi.program(["a"])], None, relayed)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"run": "another"}, "foreign message"),
        ({"node": 7}, "foreign message"),
        ({"ask": 1}, "stale message"),
        ({"messages": [{"party": 0, "sealed": "text"}]}, "malformed message"),
    ],
)
def test_a_reply_that_is_not_for_this_request_stops_the_run(change, reason, caplog):
    with pytest.raises(MessageError, match="Party 0 gave no valid answer"):
        run_rounds([psi.program(["a"])] * 2, None, on_reply=lambda reply: reply | change)
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (psi.Matches(b""), "party 1 owes HostTags"),
        (psi.HostTags("text", b""), "malformed message.*tags"),
        (psi.HostTags(b"a", b"", [1]), "malformed message.*lengths"),
    ],
)
def test_a_message_of_another_kind_or_form_stops_the_run(contents, reason):
    def host(party):
        party.send(0, contents)
        yield from party.pause()

    with pytest.raises(MessageError, match=reason):
        run_rounds([psi.program(["a"]), host], None)


def test_the_arbiter_decrypts_only_masks_and_the_host_cannot_divide_out_the_labels():
    learner = VerticalLogreg(seed=0, test_share=0, lr=0.5, l2=1, batch_size=99)
    guest, host, holder = run_rounds([*(partial(learner.program, t) for t in tables()), arbiter(2)])
    public = PublicKey.from_bytes(holder.sent["PaillierKey"][0].key, insecure=True)
    opened = b"".join(message.numbers for message in holder.sent["Decrypted"])
    values = [int.from_bytes(opened[at : at + 65], "little") for at in range(0, len(opened), 65)]
    assert len(values) == 6
    assert all(2**460 < value < 2**509 for value in values)
    logits = numbers(public, host.sent["HostLogits"][0].logits)
    residuals = numbers(public, guest.sent["Residuals"][0].values)
    # A clear term would leave the quotient at 1 modulo n.
    assert all((a - b) % public.n for a, b in zip(logits, residuals, strict=True))


def test_the_guest_cannot_match_histograms_to_the_ciphertexts_that_it_sent(monkeypatch):
    computed, to_bytes_ = [], EncryptedArray.to_bytes

    def recorded(array, **settings):
        computed.extend(int(c) for c in array._ciphertexts())
        return to_bytes_(array, **settings)

    monkeypatch.setattr(EncryptedArray, "to_bytes", recorded)
    learner = SecureBoost(seed=0, test_share=0, lr=0.3, l2=1, depth=2, bins=4, min_hessian=0.1)
    guest, host = run_rounds([partial(learner.program, table) for table in tables()])
    public = PublicKey.from_bytes(guest.sent["PaillierKey"][0].key, insecure=True)
    returned = {c for message in host.sent["Histograms"] for c in numbers(public, message.sums)}
    assert returned
    assert not returned & set(computed)
