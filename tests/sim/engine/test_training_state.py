"""What local training keeps stays with its client. BLINDSUM_SLOW=1 adds Ray."""

import os

import numpy as np
import pytest

from blindsum.sim.engine.simulation import Engine, Simulation
from blindsum.strategies.interface.parameters import PublicParameters
from blindsum.strategies.model.layout import Layout
from blindsum.strategies.protocol import registry
from blindsum.strategies.protocol.global_model import Model
from blindsum.tasks.interface.task import Trained

slow = pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")


@pytest.mark.parametrize("engine", ["local", pytest.param("ray", marks=slow)])
def test_each_client_trains_once_a_round_on_its_own_state_also_after_a_resume(engine):
    def train(arrays, client, round_, state=b""):
        return Trained({"w": arrays["w"] + 1}, 1, {}, state + bytes([client, round_]))

    def simulate(engine, start, rounds):
        simulation = Simulation(registry.build("flashe"), terms, train, 4, False, Engine(engine))
        leaving = {0: "absent", 1: "upload"}
        simulation.run(start, rounds, lambda _: None, lambda round_: leaving if round_ == 2 else {})
        return simulation.state()

    zeros = {"w": np.zeros(2, np.float32)}
    terms = PublicParameters(Layout.of(zeros), 4, min_clients=2)
    state = simulate("local", Model.of(terms.layout, zeros), range(1, 2))
    kept = simulate(engine, state, range(2, 4)).training
    assert list(map(list, kept)) == [[0, 1, 0, 3], *([n, 1, n, 2, n, 3] for n in (1, 2, 3))]
