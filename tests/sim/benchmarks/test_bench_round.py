import numpy as np
import pandas as pd
import pytest

from blindsum.sim import secure_mean
from blindsum.sim.benchmarks import round as bench
from blindsum.sim.cost import protocol_seconds
from blindsum.sim.engine import random_updates, timed_round


@pytest.mark.parametrize("scheme", ["flashe", "committee", "falkor"])
def test_a_rounds_exchanges_add_up_to_it(scheme):
    timed = timed_round(scheme, random_updates(5, 100), [2])
    parts, whole = timed.parts.values(), timed.usage
    assert sum(part.sent.total() for part in parts) == whole.sent.total()
    cpu = sum(protocol_seconds(part.cpu) for part in parts)
    assert cpu == pytest.approx(timed.figures["cpu_seconds"]) and cpu > 0
    assert timed.result.outcome.summed == [0, 1, 3, 4]


def test_the_file_has_the_bytes_of_a_secure_mean_and_a_failed_case_hides_no_other(tmp_path):
    schemes = ["flashe", {"name": "secaggplus", "shares": 5, "threshold": 4}]
    with pytest.raises(ValueError, match=r"secaggplus.* has no figures for 5 clients.* 2 dropped"):
        list(bench.run(True, schemes=schemes, dropout=[0, 0.4], out=tmp_path / "rounds.csv"))
    rows = pd.read_csv(tmp_path / "rounds.csv").query("scheme == 'flashe' and party == 'client'")
    assert set(rows["dropped"]) == {0, 2}
    sent = rows.query("dropped == 0").set_index("exchange")["sent_bytes"] / 5
    assert list(sent.index) == ["set-up", "ahead", "1", "2", "delivery"]
    assert sent["1"] < 2000 * 19 / 8 < sent["2"]
    mean = secure_mean(np.ones((5, 2000), np.float32))
    assert sent.drop("set-up").sum() == pytest.approx(mean.upload_bytes, rel=0.02)
