"""Damaged messages, in both directions."""

import json
from functools import cache

import numpy as np
import pytest
from flwr.app import Array
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from blindsum.crypto.common.errors import MessageError
from blindsum.sim.conformance.tap import blobs, copy, leaves, replaced, resized
from blindsum.strategies.common.wire import RECORD, from_bytes, from_record, to_bytes, to_record
from blindsum.strategies.protocol import registry
from damage import cheap_federation
from support import Federation, clear_mean, update

VICTIM = 1
KINDS = {
    "truncated": "",
    "oversized": "",
    "cut in transit": "short message",
    "flipped bit": "damaged message",
    "extra part": "damaged message",
    "replayed": "stale message",
    "foreign": "foreign message",
    "another node's": "foreign message",
    "wrong version": "wrong version",
    "wrong type": "malformed message",
}
# For each kind of damage: which part of the message it hits, and how hard.
DAMAGE = st.fixed_dictionaries(
    {kind: st.tuples(st.integers(0, 99), st.floats(0, 1)) for kind in KINDS}
)


def damaged(exchange, earlier, kind, which, share):
    reply, packet = copy(exchange.reply), exchange.answer
    record, parts = reply.content[RECORD], list(blobs({"body": packet["body"]}).items())
    part = record[str(which % len(record))]
    match kind:
        case "truncated" | "oversized" if parts:
            path, blob = parts[which % len(parts)]
            change = max(1, int(share * len(blob))) * (
                -1 if kind == "truncated" and len(blob) else 1
            )
            return copy(reply, replaced(packet, path, resized(blob, change)))
        case "cut in transit" if part.data:
            part.data = part.data[: int(share * (len(part.data) - 1))]
        case "cut in transit":
            record["0"].data = b""
        case "flipped bit":
            part = part if part.data else record["0"]
            bit = 1 << int(share * (8 * len(part.data) - 1))
            part.data = (int.from_bytes(part.data) ^ bit).to_bytes(len(part.data))
        case "extra part":
            record[str(len(record))] = Array("uint8", (which,), "raw", bytes(which))
        case "replayed":
            return copy(earlier[which % len(earlier)])
        case "foreign":
            return copy(reply, packet | {"run": f"{which:016x}"})
        case "another node's":
            return copy(reply, packet | {"node": packet["node"] + 1 + which})
        case "wrong version":
            record["0"].stype = f"blindsum/{which + 3}"
        case _:
            return copy(reply, packet | {"body": [None, 3, "text", [], b""][which % 5]})
    return reply


def options(name):
    return {"workers": 1} if hasattr(registry.build(name), "workers") else {}


@pytest.mark.parametrize("name", registry.names())
def test_bad_replies_are_rejected_by_name_and_leave_no_trace(name):
    # One run serves all the examples, since set-up can take seconds.
    examples = []
    settings(max_examples=12)(given(DAMAGE)(lambda damage: examples.append(damage)))()
    federation, reasons = cheap_federation(name, 5), []
    # A scheme that declares rule 8 broken relays bytes whose length it does not check.
    unchecked = ("truncated", "oversized") * (8 in registry.build(name).threat_model().breaks)

    def route(exchange):
        if exchange.asked["do"] != "step" or exchange.party != VICTIM:
            yield exchange.reply
            return
        earlier = [old.reply for old in federation.tape[:-1] if old.party == VICTIM]
        for damage in examples:
            for kind, how in damage.items():
                if kind not in unchecked:
                    reasons.append(KINDS[kind])
                    yield damaged(exchange, earlier, kind, *how)
        # In the second round the victim's upload arrives only in damaged copies.
        if not (exchange.asked["upload"] and exchange.asked["turn"][0] == 2):
            reasons.append("duplicate message")
            yield from [exchange.reply, copy(exchange.reply)]

    federation.route = route
    federation.run(2, insecure=True, **options(name))
    rejections = federation.said("goes on without a reply")
    assert len(rejections) == len(reasons) > 100
    for line, reason in zip(rejections, reasons, strict=True):
        assert f"node {federation.grid.nodes[VICTIM]}: {reason}" in line
    expected = clear_mean(range(5), 1) + clear_mean([0, 2, 3, 4], 2)
    assert_allclose(federation.model(), expected, atol=5e-4)


JUNK = st.sampled_from([None, -1, 2**70, 1.5, "text", b"", b"junk", [], [[]], {}, {"a": 1}])


@cache
def undisturbed():
    federation = Federation(4)
    federation.run(2)
    return federation


@settings(max_examples=30, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.integers(0, 10**6), JUNK)
def test_junk_in_any_field_of_any_reply_does_not_end_the_run(which, where, junk):
    target, federation = which % len(undisturbed().tape), Federation(4)

    def route(exchange):
        if len(federation.tape) - 1 != target:
            return [exchange.reply]
        # A node that names another role is rightly left out for good.
        paths = [path for path, _ in leaves(exchange.answer) if path != ("role",)]
        path = paths[where % len(paths)]
        return [copy(exchange.reply, replaced(exchange.answer, path[: 1 + where % 3], junk))]

    federation.route = route
    federation.run(2)
    assert len(federation.final) == 4
    # Whoever was left out, the model is a mean of real updates.
    reach = sum(np.abs([update(client, r) for client in range(4)]).max(axis=0) for r in (1, 2))
    assert (np.abs(federation.model()) <= reach + 1e-4).all()


VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


@given(VALUES, st.integers(1, 10**6))
def test_a_packet_survives_whole_and_is_refused_when_cut(value, cut):
    data = to_bytes({"value": value})
    assert from_bytes(data) == from_record(to_record({"value": value})) == {"value": value}
    with pytest.raises(MessageError):
        from_bytes(data[: cut % len(data)])


@pytest.mark.parametrize(
    "reference",
    [[1, "<f8", ["x", 10**12]], [1, "O", [1]], [1, "<f8", [10**30]], [1, "<f8", [-1]], [0], [-1]],
)
def test_a_reference_to_bytes_that_are_not_there_is_refused(reference):
    head = json.dumps({"value": {"$": reference}}).encode()
    with pytest.raises(MessageError, match="malformed"):
        from_bytes(b"".join(len(part).to_bytes(8) + part for part in (head, bytes(8))))
