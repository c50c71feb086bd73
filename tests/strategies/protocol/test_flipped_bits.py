"""One flipped bit in each message of a run, in turn. BLINDSUM_SLOW=1 leaves no message out."""

import itertools
import os
import random
import struct
from collections import defaultdict

import numpy as np
import pytest
from flwr.app import ConfigRecord
from flwr.serverapp.strategy import FedAvg
from numpy.testing import assert_allclose

from blindsum.crypto.common import ConfigError, RunError
from blindsum.sim.conformance.tap import copy
from blindsum.strategies import SecureAggregation
from blindsum.strategies.protocol import registry
from damage import cheap_federation, flip_on_the_wire, flipped
from support import clear_mean

SCHEMES = [name for name in registry.names() if not registry.build(name).threat_model().baseline]
CLIENTS, ROUNDS, RATE = 4, 3, 0.25
SAMPLE = {"flashe": None, "falkor": 2}  # Three messages for the others.


class Run:
    """Flips a bit in the `place` ("request", "config" or "reply") of exchange number `index`."""

    def __init__(self, scheme, index=None, place=None):
        self.federation = cheap_federation(scheme, CLIENTS)
        self.federation.arrive, self.federation.route = self._arrive, self._route
        self.target, self.hits, self._serial = (index, place), 0, itertools.count()
        self._random = random.Random(f"{scheme} {index} {place}")
        self._uploads = defaultdict(set)

    def _flip(self, message):
        flip_on_the_wire(message, self._random.getrandbits(16), self._random.getrandbits(32))
        self.hits += 1

    def _arrive(self, party, message):
        self._index = next(self._serial)
        if self.target == (self._index, "request"):
            self._flip(message)
        if self.target == (self._index, "config"):
            (config,) = message.content.config_records.values()
            bits = flipped(struct.pack("d", config["lr"]), self._random.randrange(64))
            config["lr"] = struct.unpack("d", bits)[0]
            self.hits += 1

    def _route(self, exchange):
        if self.target == (self._index, "reply"):
            self._flip(reply := copy(exchange.reply))
            return [reply]
        asked = exchange.asked
        if asked.get("upload") and asked["turn"][1] == "train" and not exchange.reply.has_error():
            self._uploads[tuple(asked["turn"])].add(exchange.party)
        return [exchange.reply]

    def start(self):
        strategy = SecureAggregation(FedAvg(), self.federation.scheme, seed=0, insecure=True)
        configs = {name: ConfigRecord({"lr": RATE}) for name in ("train_config", "evaluate_config")}
        self.federation.start(strategy, ROUNDS, **configs)

    def check(self):
        federation = self.federation
        # A round that started again counts with the uploads of its last attempt.
        summed = {turn[0]: sorted(who) for turn, who in sorted(self._uploads.items())}
        applied = [r for r in summed if not federation.said(f"Round {r} (train) is skipped")]
        assert len(applied) >= ROUNDS - 1
        assert all(len(summed[round_]) >= 3 for round_ in applied)
        assert sorted(federation.final) == list(range(CLIENTS))
        right = np.sum([clear_mean(summed[round_], round_) for round_ in applied], axis=0)
        assert_allclose(federation.model(), right, atol=1e-4)
        assert {config["lr"] for config in federation.configs} == {RATE}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_after_one_flipped_bit_all_clients_have_the_right_model_or_start_raises(scheme):
    clean = Run(scheme)
    clean.start()
    clean.check()
    tape = clean.federation.tape
    targets = [
        (index, place)
        for index, exchange in enumerate(tape)
        for place in ("request", "config", "reply")
        if place != "config" or exchange.request.content.config_records
    ]
    if not os.environ.get("BLINDSUM_SLOW") and (count := SAMPLE.get(scheme, 3)):
        targets = random.Random(scheme).sample(targets, count)
    for index, place in targets:
        run, asked = Run(scheme, index, place), tape[index].asked
        try:
            try:
                run.start()
            except (ConfigError, RunError):
                # A run that always raised would pass, so only set-up may end one.
                assert not any("turn" in earlier.asked for earlier in tape[: index + 1])
                assert not run.federation.final
            else:
                run.check()
            assert run.hits == 1
        except Exception as error:
            what = f"{asked['do']} {asked.get('turn', '')} to party {tape[index].party}"
            error.add_note(f"The bit was in the {place} of exchange {index}: {what}.")
            error.add_note("\n".join(run.federation.log))
            raise
