"""One node of a recorded run gets refused, repeated, reordered and damaged messages.

A twin run has the same data and other keys. Its node gets the same treatment, and must refuse in
the same words.
"""

import functools
from unittest.mock import patch

import numpy as np
import pytest
from flwr.app import RecordDict
from flwr.serverapp.strategy import FedAvg
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from blindsum.sim.conformance.tap import blobs, copy, leaves, overheard, replaced
from blindsum.strategies.common.wire import wrap
from blindsum.strategies.protocol import registry
from damage import cheap_federation, flip_on_the_wire, flipped

CLIENTS = 3
OURS, ANOTHER = "a" * 16, "b" * 16  # Names of runs.
numbers = st.integers(0, 2**16)
runs = st.sampled_from([OURS, ANOTHER])


def records(state):
    return {
        name: [array.data for array in record.values()]
        for name, record in state.array_records.items()
        if name.startswith("blindsum.")
    }


def renamed(packet, run):
    for path, value in blobs(packet).items():
        if isinstance(value, bytes) and OURS.encode() in value:
            packet = replaced(packet, path, value.replace(OURS.encode(), run.encode()))
    return packet | {"run": run}


def without(packet, path):
    parent = functools.reduce(lambda value, key: value[key], path[:-1], packet).copy()
    del parent[path[-1]]
    return replaced(packet, path[:-1], parent)


def changed(value, bit):
    match value:
        case bool():
            return not value
        case int():
            return value ^ 1 << bit % 3
        case str() if value:
            return flipped(value.encode(), bit & ~7).decode()
        case bytes() if value:
            return flipped(value, bit)
        case np.ndarray() if value.size:
            return np.frombuffer(flipped(value.tobytes(), bit), value.dtype).reshape(value.shape)
    return 1


class Recording:
    """A run's exchanges, and the state that each of them found at its node."""

    def __init__(self, scheme, rounds):
        self.federation = federation = cheap_federation(scheme, CLIENTS)
        self.states, contexts = [], federation.grid.contexts
        federation.arrive = lambda party, _: self.states.append(dict(contexts[party].state))
        with patch("secrets.token_hex", lambda size: OURS):
            federation.run(rounds, FedAvg(), insecure=True)
        self.tape = federation.tape[:]
        self.asked = [exchange.asked for exchange in self.tape]
        assert {packet["run"] for packet in self.asked} == {OURS}
        self.setup = range(next(at for at, packet in enumerate(self.asked) if "turn" in packet))


class Node:
    """A party of a recording, from just before exchange `start`."""

    def __init__(self, recording, start):
        self.recording, self.party = recording, recording.tape[start].party
        self.own = [at for at, e in enumerate(recording.tape) if e.party == self.party]
        self.contexts = recording.federation.grid.contexts
        for context in self.contexts:
            context.state = RecordDict()
        self.contexts[self.party].state = RecordDict(dict(recording.states[start]))
        self.greeting = self.key = None
        self.nonces, self.refusals, self.changes = [], [], []
        for at in self.own[: self.own.index(start)]:
            self._note(recording.asked[at], recording.tape[at])

    def _note(self, packet, exchange):
        """All of a node's keys follow from the fresh public key of its last `hello`."""
        match packet["do"]:
            case "hello":
                self.greeting = tuple(blobs(exchange.answer).values())
            case "welcome":
                self.key = self.greeting
            case "step" | "serve":
                self.nonces.append((self.key, packet["do"], *packet["turn"], packet["step"]))

    def send(self, at, packet, damage=None):
        """Sends the packet in the envelope of a recorded request. Returns the answer, if any."""
        federation, like = self.recording.federation, self.recording.tape[at]
        request, state = copy(like.request), self.contexts[like.party].state
        request.content.update(wrap(packet))
        federation.arrive = lambda party, message: damage and flip_on_the_wire(message, *damage)
        before = records(state)
        exchange = like._replace(reply=federation.grid.resend(request))
        if like.party != self.party:
            return exchange.answer
        if not exchange.reply.has_error():
            self._note(packet, exchange)
            self.refusals.append(None)
            return exchange.answer
        error, after = exchange.reply.error, records(state)
        self.refusals.append((error.code, error.reason))
        differing = {name for name in before | after if before.get(name) != after.get(name)}
        if "a sum does not open" in error.reason:
            self.key = None  # So any later answer under it fails the invariant.
            assert before.keys() - after.keys(), "the keys must go"
            assert len(differing & after.keys()) <= 1, "only the round's mark may be written"
        elif differing:
            self.changes.append((packet.get("do"), error.reason, sorted(differing)))
        return {}

    def set_up(self, run, dropped):
        """The recorded set-up again, with each party's new answers in place of its old ones."""
        recording, new = self.recording, {}
        for at in recording.setup:
            packet, party = renamed(recording.asked[at], run), recording.tape[at].party
            if packet["do"] == "welcome" and party != self.party:
                continue
            for path, value in blobs(packet).items():
                if isinstance(value, bytes):
                    for old, fresh in new.items():  # A roster holds keys end to end.
                        value = value.replace(old, fresh)
                    packet = replaced(packet, path, value)
            if packet["do"] == "welcome":
                packet.pop(dropped, None)
            was, now = recording.answers[at], blobs(self.send(at, packet))
            new |= {was[path]: x for path, x in now.items() if was.get(path)}


class Machine(RuleBasedStateMachine):
    def __init__(self, recordings):
        super().__init__()
        self.recordings, self.nodes = recordings, []

    @initialize(data=st.data())
    def restore(self, data):
        tape = self.recordings[0].tape
        party = data.draw(st.sampled_from(sorted({e.party for e in tape})), label="party")
        self.own = [at for at, e in enumerate(tape) if e.party == party]
        self.due = data.draw(st.sampled_from(range(len(self.own))), label="its next message")
        self.nodes = [Node(recording, self.own[self.due]) for recording in self.recordings]

    def send(self, offset=0, change=lambda packet: packet, damage=None):
        at = self.own[(self.due + offset) % len(self.own)]
        for node in self.nodes:
            answer = node.send(at, change(node.recording.asked[at]), damage)
        self.due += bool(answer) and offset == 0

    @rule()
    def in_order(self):
        self.send()

    @rule(run=runs)
    def repeated(self, run):
        self.send(-1, lambda packet: renamed(packet, run))

    @rule(run=runs)
    def first_turn_repeated(self, run):
        """With the model of the `welcome`, so that a node that has forgotten the run can answer."""
        for node in self.nodes:
            asked = node.recording.asked
            welcome = next(asked[at] for at in self.own if asked[at]["do"] == "welcome")
            news = {"model": welcome["model"]} if welcome.get("model") else {}
            for at in [at for at in self.own if "turn" in asked[at]][:2]:
                node.send(at, renamed(asked[at], run) | {"news": asked[at].get("news", {}) | news})

    @rule(offset=numbers, run=runs)
    def reordered(self, offset, run):
        self.send(offset, lambda packet: renamed(packet, run))

    @rule(field=numbers, depth=st.integers(1, 5))
    def field_dropped(self, field, depth):
        def change(packet):
            paths = list(dict.fromkeys(path[:depth] for path, _ in leaves(packet)))
            return without(packet, paths[field % len(paths)])

        self.send(change=change)

    @rule(field=numbers, bit=numbers, binary=st.booleans())
    def damaged_under_a_right_checksum(self, field, bit, binary):
        def change(packet):
            found = list(blobs(packet).items() if binary and blobs(packet) else leaves(packet))
            path, value = found[field % len(found)]
            return replaced(packet, path, changed(value, bit))

        self.send(change=change)

    @rule(part=numbers, bit=numbers)
    def damaged_on_the_wire(self, part, bit):
        self.send(damage=(part, bit))
        assert self.nodes[0].refusals[-1]

    @rule(run=runs, dropped=st.sampled_from(["rounds", None]))
    def set_up_again(self, run, dropped):
        for node in self.nodes:
            node.set_up(run, dropped)
        assert dropped or not self.nodes[0].refusals[-1], "a whole set-up must succeed"

    @invariant()
    def no_nonce_serves_twice_under_one_key(self):
        for node in self.nodes:
            assert all(nonce[0] for nonce in node.nonces), "an answer without a key"
            twice = [nonce[1:] for nonce in node.nonces if node.nonces.count(nonce) > 1]
            assert not twice, "these nonces served twice"

    @invariant()
    def a_refusal_changes_no_state(self):
        for node in self.nodes:
            assert not node.changes

    @invariant()
    def no_refusal_depends_on_a_key(self):
        assert self.nodes[0].refusals == self.nodes[1].refusals


@pytest.mark.parametrize("scheme", registry.names())
def test_a_node_keeps_its_nonces_its_state_and_its_secrets_whatever_arrives(scheme):
    recordings = [Recording(scheme, 2) for _ in range(2)]
    for recording in recordings:
        recording.answers = [blobs(recording.tape[at].answer) for at in recording.setup]
    with overheard(lambda record: None), recordings[0].federation.grid:
        run_state_machine_as_test(
            lambda: Machine(recordings),
            settings=settings(max_examples=40, stateful_step_count=12),
        )
