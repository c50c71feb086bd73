"""What a server gets from a call when the sites' replies differ, or when it chooses the records."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from wire_grid import WireGrid

from blindsum.sim.engine.flower import as_server
from blindsum.strategies import SecureGrid, secure_mod
from blindsum.strategies.model import Field
from blindsum.strategies.protocol import Shape, Share, registry
from blindsum.strategies.scheme import Transform
from blindsum.strategies.server import round as live
from blindsum.strategies.server import secure_grid

everywhere = pytest.mark.parametrize("scheme", ["committee", "flashe", "falkor"])


@pytest.fixture(autouse=True)
def identity():
    with as_server(7):
        yield


def arrays(**values):
    return ArrayRecord({name: Array(np.asarray(x)) for name, x in values.items()})


def call(scheme, kind, own, content=None, stages=()):
    """The one reply of four sites, each of which answers with the records `own(site)`."""
    mod = secure_mod.configure(share_model=True, queries=True, transforms=[*map(type, stages)])
    app = ClientApp(mods=[mod])

    @getattr(app, kind)()
    def answer(message, context):
        return Message(RecordDict(own(context.node_config["partition-id"])), reply_to=message)

    wire = WireGrid(app, 4, registry.build(scheme).helpers())
    grid = SecureGrid(wire, scheme, share_model=True, transforms=stages)
    content = RecordDict(content or {})
    (reply,) = grid.send_and_receive([Message(content, n, kind) for n in grid.get_node_ids()])
    return reply, [x.error.reason for x in wire.sent if x.has_error()]


@pytest.fixture
def opened(monkeypatch):
    """Every number of the row that reaches the server, before it makes a reply of them."""
    seen, make = [], secure_grid.single_reply

    def watch(request, shape, mean, *rest):
        seen.extend(map(float, mean.extras))
        return make(request, shape, mean, *rest)

    monkeypatch.setattr(secure_grid, "single_reply", watch)
    return seen


def rare(site):
    return {"m": MetricRecord({"rows": 100} | ({"rare": 28} if site == 2 else {}))}


@everywhere
def test_an_honest_server_never_opens_a_metric_that_one_site_has(scheme, opened, caplog):
    reply, _ = call(scheme, "query", rare)
    assert pytest.approx(28 / 4) not in opened
    assert dict(reply.content["m"]) == {"rows": 400} and "m/rare" in caplog.text


def test_witnesses_withhold_one_sites_metric_from_a_server_that_asks_for_it(opened, monkeypatch):
    fields = [Field("m/rare", (), "int64"), Field("m/rows", (), "int64")]
    monkeypatch.setattr(live, "common_shape", lambda *_: (Shape([], fields, True), {}))
    reply, _ = call("flashe", "query", rare)
    assert 28 / 4 not in opened
    assert reply.content["m"]["rows"] == 400 and math.isnan(reply.content["m"]["rare"])


def test_a_sum_does_not_open_in_another_shape_than_its_clients_had(opened, monkeypatch):
    fields = [Field("m/rare", (), "int64"), Field("m/rows", (), "int64")]
    counters = Shape([Field("m/all", (4,), "int64")], [], False)
    monkeypatch.setattr(live, "common_shape", lambda *_: (Shape([], fields, True), {}))
    monkeypatch.setattr(secure_grid, "Share", lambda entry, _: Share(entry, counters))
    reply, _ = call("flashe", "query", rare)
    assert not opened and reply.has_error()


def test_witnesses_do_not_show_the_weight_of_a_site_that_lacks_a_metric(opened):
    def own(site):
        both = {"num-examples": 10 + 10 * site, "b": 3}
        return {"m": MetricRecord(both | ({"a": 2} if site else {}))}

    reply, _ = call("flashe", "evaluate", own)
    assert reply.content["m"]["a"] == 2 and opened == [2, 3, 0, 0]


def test_a_list_that_is_shorter_at_one_site_is_not_summed_without_it(caplog):
    def own(site):
        return {"m": MetricRecord({"rows": 6, "labels": [2, 2, 2] if site else [3, 3]})}

    reply, _ = call("committee", "query", own)
    assert dict(reply.content["m"]) == {"rows": 24} and "m/labels" in caplog.text


def test_a_call_with_nothing_left_to_sum_gives_an_error_reply():
    reply, _ = call("committee", "query", lambda site: {"m": MetricRecord({f"n{site}": 1})})
    assert "no array or metric" in reply.error.reason


@everywhere
def test_a_querys_nan_spoils_its_sum_and_a_missing_count_is_zero(scheme):
    def own(site):
        table = arrays(x=[1.5 if site else np.nan, -2.0], big=[2**60 + site, -(2**60) - 1])
        return {"t": table, "m": MetricRecord({"rows": 1} | ({"deaths": 2} if site else {}))}

    reply = call(scheme, "query", own)[0].content
    np.testing.assert_allclose(reply["t"]["x"].numpy(), [np.nan, -8.0])
    assert reply["t"]["big"].numpy().tolist() == [2**62 + 6, -(2**62) - 4]
    assert dict(reply["m"]) == {"rows": 4, "deaths": 6}


def test_a_sum_of_fewer_sites_than_were_asked_is_logged(caplog):
    call("committee", "query", lambda site: {"t": arrays(counts=[1] * (3 if site else 2))})
    assert "summed 3 of the 4 clients" in caplog.text


def test_a_change_of_a_running_variance_may_be_negative():
    def own(site):
        return {"changes": arrays(running_var=np.float32([-0.25, 0.1 * site]))}

    reply, _ = call("committee", "train", own)
    change = reply.content["changes"]["running_var"].numpy()
    np.testing.assert_allclose(change, [-0.25, 0.15], atol=1e-4)


@pytest.mark.parametrize("scheme", ["committee", "flashe"])
def test_a_huge_array_in_the_request_does_not_sort_the_sites_by_their_counts(scheme):
    def own(site):
        return {"controls": arrays(c=[0.5]), "m": MetricRecord({"num-examples": 100 * site + 50})}

    _, refusals = call(scheme, "train", own, {"controls": arrays(c=[2.0**138 / 300])})
    assert len(refusals) == 4 and len({text.partition(": ")[2] for text in refusals}) == 1


@dataclass(frozen=True)
class Shrink(Transform):
    reports = ("shrunk",)

    def forward(self, update, seat, turn):
        return replace(update, values=update.values / 8, counts=[*update.counts, 1])

    def inverse(self, mean, terms, turn, clients):
        return replace(mean, values=mean.values * 2)


@pytest.mark.parametrize("scheme", ["committee", "flashe"])
@pytest.mark.parametrize(("kind", "factor"), [("train", 0.25), ("evaluate", 1)])
def test_only_a_trainings_arrays_pass_through_the_transforms(scheme, kind, factor):
    def own(site):
        return {"a": arrays(x=[site, 2.0]), "m": MetricRecord({"loss": 3})}

    reply, _ = call(scheme, kind, own, stages=[Shrink()])
    assert reply.content["a"]["x"].numpy() / factor == pytest.approx([1.5, 2], abs=1e-3)
    assert reply.content["m"]["loss"] == 3
