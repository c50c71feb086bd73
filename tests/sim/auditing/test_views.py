"""Views are checked against the clear updates, which a model of one dense layer makes known."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import torch

from blindsum.sim import record_run
from blindsum.sim.auditing.coalitions import coalitions
from blindsum.strategies.protocol import registry
from blindsum.strategies.schemes.flashe import Flashe
from blindsum.strategies.schemes.quantized import Quantized
from blindsum.tasks import TorchTask

CLIENTS, VICTIM, SIZE = 6, 5, 64
ROWS = [
    torch.randn(2 + n, SIZE, generator=torch.Generator().manual_seed(n)) for n in range(CLIENTS)
]
UPDATES = [-0.1 * rows.mean(0).numpy() for rows in ROWS]


def recorded(scheme, size=SIZE, **settings):
    task = TorchTask(
        lambda: torch.nn.Linear(size, 1, bias=False),
        [(rows[:, :size], rows[:, 0]) for rows in ROWS],
        (ROWS[0][:, :size], ROWS[0][:, 0]),
        loss=lambda outputs, targets: outputs.mean(),
    )
    return record_run(task=task, scheme=scheme, **{"rounds": 1} | settings)


of_scheme = cache(recorded)


def mean_of(clients):
    return np.average([UPDATES[n] for n in clients], 0, [len(ROWS[n]) for n in clients])


def is_right(reading):
    found, clear = reading.arrays["weight"][0], mean_of(reading.clients)
    scale = 1 if reading.to_scale else np.linalg.norm(clear) / np.linalg.norm(found)
    return np.abs(found * scale - clear).max() < 0.03 * np.abs(clear).max()


def admitted(collusion):
    """The views that a threat model's own words say open an update."""
    phrases = {
        "^none needed": ".*",
        "any one client": r"server\+client",
        "the server with the dealer": r"server\+dealer",
        "with all the servers": r"server\+3 servers",
        "over two thirds of the members": r"server\+5 members",
        "with 3 of a client's neighbours": r"server\+3 members",
    }
    return "|".join(view for phrase, view in phrases.items() if re.search(phrase, collusion))


def broken_promises(recording, threats):
    broken = []
    for name, view in coalitions(recording, VICTIM).items():
        update, mean = view.read_update(VICTIM), view.read_mean()
        assert all(map(is_right, filter(None, [update, mean]))), name
        if bool(update) != bool(re.fullmatch(admitted(threats.collusion), name)):
            broken.append(f"{name} {'opens' if update else 'cannot open'} an update")
        if name == "server" and bool(mean) != bool(re.search("update", threats.server_sees)):
            broken.append(f"the server {'opens' if mean else 'cannot open'} the sum")
    return broken


@pytest.mark.parametrize("name", [name for name in registry.names() if name != "flhhe"])
def test_each_view_opens_exactly_what_the_threat_model_admits(name):
    assert broken_promises(of_scheme(name), registry.build(name).threat_model()) == []


@pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="it transciphers in each view")
def test_flhhes_dealer_opens_updates_as_its_threat_model_admits():
    recording = recorded({"name": "flhhe", "small_ring": 1024, "workers": 1}, insecure=True)
    assert broken_promises(recording, registry.build("flhhe").threat_model()) == []


@dataclass(frozen=True)
class Boastful(Quantized):
    name = "boastful"

    def threat_model(self):
        return Flashe().threat_model()


def test_a_threat_model_that_promises_too_much_is_caught():
    broken = broken_promises(recorded(Boastful), Boastful().threat_model())
    assert broken == ["server opens an update", "the server opens the sum"]


@pytest.mark.parametrize(("name", "opens"), [("flashe", False), ("quantized", True)])
def test_a_few_masked_values_are_not_taken_for_clear_ones(name, opens):
    """Most of three masked values are small in one upload of six."""
    server = recorded(name, size=3, rounds=5).view("server")
    readings = [server.read_update(n, round_) for n in range(CLIENTS) for round_ in range(1, 6)]
    assert {bool(reading) for reading in readings} == {opens}


@pytest.mark.parametrize(
    ("name", "view"), [("committee", "members"), ("falkor", "servers"), ("secaggplus", "members")]
)
def test_views_stand_on_both_sides_of_a_threshold(name, view):
    views = coalitions(of_scheme(name), VICTIM).items()
    assert [bool(x.read_update(VICTIM)) for key, x in views if view in key] == [False, True]


def test_a_coalition_takes_its_own_updates_out_of_the_mean():
    reading = of_scheme("committee").view("server", 0, 3).read_mean()
    assert reading.clients == [1, 2, 4, 5]
    assert is_right(reading)


def test_a_view_opens_nothing_without_the_real_key():
    view = of_scheme("flashe").view("server", 0)
    stranger = recorded("flashe").view(0).states
    with pytest.raises(ValueError, match=r"open|key"):
        replace(view, states=stranger).read_update(VICTIM)


def test_a_client_alone_sees_its_own_messages_and_the_mean():
    view = of_scheme("flashe").view(1)
    assert {exchange.party for exchange in view.messages} == set(view.states) == {1}
    assert view.read_update(VICTIM) is None
    assert is_right(view.read_mean())


def test_a_later_round_opens_after_drop_outs_with_the_key_of_a_client_that_missed_it():
    recording = recorded({"name": "flashe", "masking": "adaptive"}, rounds=3, dropout=0.3, seed=1)
    absent = set(range(CLIENTS)) - set(recording.summed[3])
    assert is_right(recording.view("server", min(absent)).read_update(recording.summed[3][0], 3))


def test_a_sparse_update_opens_in_the_models_own_order():
    recording = recorded("flashe", sparsity=0.75, sparsity_warmup=0, min_per_coordinate=2)
    found = recording.view("server", 0).read_update(VICTIM).arrays["weight"][0]
    largest = np.abs(UPDATES[VICTIM]) >= np.sort(np.abs(UPDATES[VICTIM]))[-SIZE // 4]
    assert found == pytest.approx(UPDATES[VICTIM] * largest, abs=1e-4)


def test_central_noise_hides_nothing_from_those_who_open_the_sum():
    privacy = {"unit": "client", "noise": "central"}
    central = recorded("flashe", privacy=privacy).view("server", 0).read_update(VICTIM)
    shared = recorded("flashe", privacy="client").view("server", 0).read_update(VICTIM)
    assert is_right(central)
    assert not is_right(shared)


@pytest.mark.parametrize("party", [6, -1, "client", True])
def test_an_unknown_party_is_refused(party):
    with pytest.raises(ValueError, match="party"):
        of_scheme("plain").view("server", party)
