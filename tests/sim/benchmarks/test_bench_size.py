import numpy as np
import pytest

from blindsum.sim.benchmarks import size
from blindsum.sim.engine.single_round import SecureMean


def test_the_speed_table_has_each_case_beside_aes_and_secagg():
    aes, flashe, committee, secagg = size._speed(1000, 1).rows
    assert aes[2] == secagg[3] == 1
    for row in (flashe, committee):
        assert row[2:] == pytest.approx([row[1] / aes[1], secagg[1] / row[1]])


def test_a_wrong_mean_gets_no_figure(monkeypatch):
    assert size._cost("flashe", 3, 2000, 100).slowdown > 0
    wrong = SecureMean(np.zeros(100), 0, 0, 0, {}, [])
    monkeypatch.setattr(size, "secure_mean", lambda *_: wrong)
    with pytest.raises(RuntimeError, match="wrong mean"):
        size._cost("flashe", 3, 2000, None)
