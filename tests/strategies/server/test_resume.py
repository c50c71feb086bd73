"""Runs whose server and nodes die, and that are started again from their checkpoints."""

import itertools
import shutil

import numpy as np
import pytest
from flwr.app import MetricRecord
from flwr.serverapp.strategy import FedAdam, FedAvg, FedAvgM, FedProx

from blindsum.crypto.common import ConfigError, RunError
from blindsum.strategies import SecureAggregation
from blindsum.strategies.node import NodeStateStore
from support import Federation, clear_mean, update


class DeathError(Exception):
    pass


def sites(folder, scheme="flashe", clients=4):
    return Federation(clients, scheme, checkpoint=folder / "sites")


def run(federation, folder, rounds=3, strategy=None, **settings):
    return federation.run(rounds, strategy, checkpoint=folder / "server", **settings)


def die(federation, folder, when, *arguments, **settings):
    """The server dies as it sends the first message that `when` picks. False if there is none."""

    def loses(*message):
        if when(*message):
            raise DeathError

    federation.loses = loses
    try:
        run(federation, folder, *arguments, **settings)
    except DeathError:
        return True
    finally:
        federation.loses = lambda *message: False
    return False


def in_round(number):
    return lambda party, round_, request: (party, round_) == (3, number) and request.get("upload")


@pytest.mark.parametrize(
    ("scheme", "settings", "stride"),
    [
        ("flashe", {"sparsity": 0.5}, 7),
        ("committee", {}, 13),
        ({"name": "falkor", "servers": 2}, {}, 43),
    ],
    ids=["sparse_flashe", "committee", "falkor_shares"],
)
def test_a_death_at_any_message_leaves_the_final_model_as_it_was(
    tmp_path, scheme, settings, stride
):
    whole, adam = Federation(4, scheme), FedAdam(fraction_evaluate=0.0)
    whole.run(3, adam, **settings)
    for last in itertools.count(0, stride):
        folder, sent = tmp_path / str(last), itertools.count()

        def when(*message, sent=sent, last=last):
            return next(sent) == last

        if not die(sites(folder, scheme), folder, when, 3, adam, **settings):
            break
        run(again := sites(folder, scheme), folder, 3, adam, **settings)
        assert len(again.final) == 4
        # Arithmetic on shares rounds at random.
        np.testing.assert_allclose(again.model(), whole.model(), 0, 1e-3 * (stride == 43))
    assert last > 3 * stride


@pytest.mark.parametrize("scheme", ["flashe", "committee"])
@pytest.mark.parametrize("nodes_die", [True, False])
def test_a_resumed_run_repeats_one_round_and_has_all_the_metrics(tmp_path, scheme, nodes_die):
    whole, first = Federation(4, scheme), sites(tmp_path, scheme)
    expected = whole.run(5, FedAvg())
    assert die(first, tmp_path, in_round(3), 5, FedAvg())
    again = sites(tmp_path, scheme) if nodes_die else first
    again.seen.clear()
    result = run(again, tmp_path, 5, FedAvg())
    assert sorted(again.seen) == [3, 4, 5]
    assert again.model().tobytes() == whole.model().tobytes()
    for name in ("train_metrics_clientapp", "evaluate_metrics_clientapp"):
        ours, theirs = getattr(result, name), getattr(expected, name)
        assert list(ours) == [1, 2, 3, 4, 5]
        for number, key in itertools.product(ours, ours[1]):
            assert ours[number][key] == pytest.approx(theirs[number][key], abs=0.1)


def test_the_repeated_round_has_new_masks_and_no_file_holds_a_key(tmp_path):
    first, again = sites(tmp_path), sites(tmp_path)
    die(first, tmp_path, in_round(3))
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert len(files) == 5
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    for context in first.grid.contexts:
        seat = NodeStateStore(context.state).get("seat")
        for key in filter(None, (seat[name] for name in ("group_key", "secret", "identity"))):
            assert not any(key in data for data in files.values())
    model = first.seen[3][0].tobytes()
    assert [path.name for path, data in files.items() if model not in data] == ["server"]
    run(again, tmp_path)
    uploads = [
        exchange.answer["body"]["values"]
        for exchange in first.asked("step") + again.asked("step")
        if exchange.asked["upload"] and exchange.asked["turn"][0] == 3
    ]
    assert len(set(uploads)) == len(uploads) == 7


def test_a_run_without_a_seed_keeps_the_one_that_it_drew_and_its_scores(tmp_path):
    def start(folder, rounds):
        sampling = FedAvg(fraction_train=0.5, fraction_evaluate=0.0)
        strategy = SecureAggregation(sampling, "committee", checkpoint=folder / "server")
        return Federation(8, "committee").start(
            strategy, rounds, evaluate_fn=lambda number, arrays: MetricRecord({"n": number})
        )

    start(tmp_path / "a", 1)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    a, b = start(tmp_path / "a", 4), start(tmp_path / "b", 4)
    assert a.arrays["w"].data == b.arrays["w"].data
    assert [scores["n"] for scores in a.evaluate_metrics_serverapp.values()] == [0, 1, 2, 3, 4]


def test_a_site_without_its_file_gets_the_model_from_another(tmp_path):
    die(sites(tmp_path), tmp_path, in_round(3))
    next(tmp_path.glob("sites/*-0.checkpoint")).unlink()
    run(again := sites(tmp_path), tmp_path)
    (whole := Federation(4)).run(3)
    assert len(again.final) == 4
    assert again.model().tobytes() == whole.model().tobytes()


@pytest.mark.parametrize("rounds", [2, 3])
def test_a_late_site_does_not_keep_its_model_of_a_round_that_was_repeated(tmp_path, rounds):
    def dies_when_one_site_has_round_2(exchange):
        if (exchange.asked["do"], exchange.request.metadata.group_id) == ("sync", "2"):
            raise DeathError
        return [exchange.reply]

    def returns(party, round_, request):
        if request["do"] == "sync":
            again.grid.offline.clear()

    first, again = sites(tmp_path), sites(tmp_path)
    first.loses = lambda party, round_, asked: (
        round_ == 2 and (asked["do"] == "step") == (party == 3)
    )
    first.route = dies_when_one_site_has_round_2
    with pytest.raises(DeathError):
        run(first, tmp_path, rounds)
    again.grid.offline, again.loses = {3}, returns
    again.update = lambda client, round_: update(client, round_ + 10)
    run(again, tmp_path, rounds)
    expected = clear_mean(range(4), 1) + clear_mean(range(3), 12)
    expected += clear_mean(range(4), 13) * (rounds == 3)
    assert len(again.final) == 4
    np.testing.assert_allclose(again.model(), expected, atol=1e-4)


def test_sites_that_all_return_as_new_nodes_go_on_from_their_files(tmp_path):
    federation = sites(tmp_path, clients=8)
    for party, context in enumerate(federation.grid.contexts):
        context.node_config["partition-id"] = party % 4

    def restart(exchange):
        if (exchange.asked["do"], exchange.party) == ("sync", 3):
            federation.grid.offline = {0, 1, 2, 3}
        return [exchange.reply]

    federation.grid.offline, federation.route = {4, 5, 6, 7}, restart
    run(federation, tmp_path, 2)
    expected = clear_mean(range(4), 1) + clear_mean(range(4), 2)
    np.testing.assert_allclose(federation.model(), expected, atol=1e-4)


def test_a_run_whose_sites_have_all_lost_their_files_does_not_start_anew(tmp_path):
    die(sites(tmp_path), tmp_path, in_round(3))
    shutil.rmtree(tmp_path / "sites")
    with pytest.raises(RunError, match="only the clients had the model of round 2"):
        run(sites(tmp_path), tmp_path)


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    run(sites(tmp_path), tmp_path, 2)
    saved, wider = (tmp_path / "server").read_bytes(), sites(tmp_path)
    wider.initial = {"w": np.zeros(41, np.float32)}
    for federation, settings, text in [
        (sites(tmp_path, "committee"), {}, "another scheme"),
        (sites(tmp_path), {"bits": 12}, "another scheme"),
        (wider, {}, "another model"),
        (sites(tmp_path), {"strategy": FedAdam()}, "another strategy"),
        (sites(tmp_path), {"strategy": FedProx(proximal_mu=0.1)}, "another strategy"),
        (sites(tmp_path), {"min_clients": 4}, "other settings"),
        (sites(tmp_path), {"rounds": 1}, "has had 2 rounds"),
    ]:
        with pytest.raises(ConfigError, match=text):
            run(federation, tmp_path, **settings)
    with pytest.raises(ConfigError, match="another seed"):
        sites(tmp_path).start(
            SecureAggregation(FedAvg(), seed=1, checkpoint=tmp_path / "server"), 3
        )
    assert (tmp_path / "server").read_bytes() == saved


@pytest.mark.parametrize("files", ["server", "sites/*"])
@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda data: data[:-1], "is damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
        (lambda data: data.replace(b" 1\n", b" 2\n", 1), "another version"),
        (lambda data: b"", "is not a checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, files, change, text):
    run(sites(tmp_path), tmp_path, 1)
    for path in tmp_path.glob(files):
        path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ConfigError, match=text):
        run(sites(tmp_path), tmp_path)


def test_a_run_that_could_not_resume_does_not_start(tmp_path):
    with pytest.raises(ConfigError, match="only if its nodes keep checkpoints too"):
        run(Federation(4), tmp_path)
    with pytest.raises(ConfigError, match="keeps its state in its own strategy"):
        SecureAggregation(FedAvgM(), "committee", checkpoint=tmp_path / "server")
    with pytest.raises(ConfigError, match="keeps its state in its own strategy"):
        SecureAggregation(FedAvg(), share_model=True, checkpoint=tmp_path / "server")
    with pytest.raises(ConfigError, match="must be a path"):
        SecureAggregation(FedAvg(), checkpoint=True)
    with pytest.raises(ConfigError, match="Cannot read the checkpoint"):
        sites(tmp_path).run(1, checkpoint=tmp_path)
