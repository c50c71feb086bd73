"""Rejected replies, skipped rounds and clipped values are never passed over in silence."""

from fractions import Fraction

import numpy as np
import pytest
from flwr.app import Message

from blindsum.sim import load_runs, run, secure_mean
from blindsum.sim.config.composition import compose
from blindsum.sim.config.plan import Plan
from blindsum.sim.engine.local_grid import LocalGrid
from blindsum.sim.engine.totals import secure_total
from blindsum.sim.records.reader import read_rounds
from blindsum.strategies.common.wire import unwrap, wrap
from blindsum.tasks.interface.task import Trained
from blindsum.tasks.training.supervised import Supervised

pytestmark = pytest.mark.usefixtures("no_curves")
SMALL = {"clients": 5, "rounds": 2, "task.steps": 2}


@pytest.fixture
def stale_upload(monkeypatch):
    """The upload of client 2 in round 1 answers another request."""
    deliver = LocalGrid._deliver

    def spoil(self, message):
        reply = deliver(self, message)
        chosen = (message.metadata.dst_node_id, message.metadata.group_id) == (self.nodes[2], "1")
        if chosen and unwrap(message.content).get("upload"):
            return Message(wrap(unwrap(reply.content) | {"ask": 0}), reply_to=message)
        return reply

    monkeypatch.setattr(LocalGrid, "_deliver", spoil)


@pytest.mark.parametrize("scheme", ["plain", "flashe"])
def test_a_run_goes_on_without_a_rejected_upload_and_names_it(
    tmp_path, capsys, stale_upload, scheme
):
    assert run(scheme=scheme, out=tmp_path, **SMALL)["status"] == "finished"
    first, second = read_rounds(tmp_path)
    assert (first["summed"], second["summed"], second["rejected"]) == (4, 5, [])
    (rejection,) = first["rejected"]
    assert rejection["party"] == "client 2"
    assert f"round 1 goes on without client 2: {rejection['reason']}" in capsys.readouterr().err


def test_a_mean_goes_on_without_a_rejected_upload_and_warns(stale_upload):
    with pytest.warns(RuntimeWarning, match="rejected client 2: stale"):
        mean = secure_mean([[1.0], [2.0], [5.0], [6.0]])
    assert mean.value == pytest.approx([3], abs=0.01)


def test_a_total_of_all_sites_is_not_taken_from_some_of_them(stale_upload):
    plan = Plan.of(compose([], {"clients": 5}))
    with pytest.raises(ValueError, match="rejected client 2"):
        secure_total(plan.scheme, plan.terms, [], [[Fraction(1)]] * 5)


@pytest.mark.parametrize("scheme", ["plain", "flashe"])
def test_a_run_whose_every_round_is_skipped_fails_and_saves_no_model(tmp_path, scheme):
    for resume in (False, True):
        with pytest.raises(ValueError, match=r"Every round was skipped.*min_clients is 3"):
            run(scheme=scheme, dropout=0.99, out=tmp_path, resume=resume, **SMALL)
        assert list(load_runs(tmp_path)["status"]) == ["failed"]
        assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("scheme", "setting"), [("falkor", "clip"), ("secaggplus", "clipping_range")]
)
def test_a_mean_warns_of_default_clipping_and_the_named_setting_cures_it(scheme, setting):
    updates = [[300.0, 1.0]] * 5
    with pytest.warns(RuntimeWarning, match=rf"5 value\(s\) .* Raise scheme\.{setting}\b"):
        secure_mean(updates, scheme)
    assert secure_mean(updates, scheme, **{setting: 400}).value[0] == pytest.approx(300, abs=0.01)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "scheme", [{"name": "falkor", "clip": 2}, {"name": "flashe", "clip": 2}, {"name": "batchcrypt"}]
)
def test_clipping_that_was_asked_for_gives_no_warning(scheme):
    settings = {"bits": 4} if scheme["name"] == "batchcrypt" else {}
    assert secure_mean([np.linspace(-300, 300, 1000)] * 3, scheme, **settings).clipped


def test_a_run_tells_of_default_clipping_once(tmp_path, capsys, monkeypatch):
    def leap(self, arrays, client, round_):
        return Trained({name: array + 300 for name, array in arrays.items()}, 1, {})

    monkeypatch.setattr(Supervised, "train", leap)
    result = run(scheme={"name": "falkor", "open_sum": True}, out=tmp_path, **SMALL)
    assert all(result.history["clipped"])
    assert capsys.readouterr().err.count("Raise scheme.clip") == 1
