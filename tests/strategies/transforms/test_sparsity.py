import math
from fractions import Fraction

import numpy as np
import pytest

from blindsum.crypto.encoding import sparse as sparse_encoding
from blindsum.crypto.masking.flashe import Masks
from blindsum.sim import run, secure_mean
from blindsum.sim.engine.simulation import Simulation
from blindsum.strategies.interface.parameters import PublicParameters, RoundId
from blindsum.strategies.model.layout import Layout
from blindsum.strategies.protocol import registry
from blindsum.strategies.protocol.global_model import Model
from blindsum.strategies.transforms.top_k import kept_layout, kept_share
from blindsum.tasks.interface.task import Trained
from support import Federation

SIZES = {"weight": 60, "bias": 10, "bn.running_var": 4}
WEIGHTS = [1, 20, 3, 7, 5, 2]
# Who vanishes between range report and upload. Round 3 is skipped.
DROPS = [(), (1,), (0, 2, 3, 5), (2, 4), ()]
PAILLIER = {"name": "paillier", "batched": False, "key_bits": 256}


def delta(client, round_, sizes=SIZES):
    rng = np.random.default_rng([client, round_])
    return {
        name: rng.random(n) if "bn" in name else rng.normal(size=n) for name, n in sizes.items()
    }


def simulated(scheme, drops=((),), sizes=SIZES, change=delta, clients=6, when="upload", **terms):
    """A round for each entry of `drops`. Their results are in the simulation's `rounds`."""

    def train(arrays, client, round_):
        step = change(client, round_, sizes)
        return Trained({k: arrays[k] + step[k] for k in sizes}, WEIGHTS[client % 6], {})

    zeros = {name: np.zeros(size) for name, size in sizes.items()}
    terms = PublicParameters(Layout.of(zeros), clients, **{"sparsity": 0.7} | terms)
    sim = Simulation(registry.build(scheme), terms, train, clients, False)
    sim.rounds = []
    sim.run(
        Model.of(terms.layout, zeros),
        range(1, len(drops) + 1),
        sim.rounds.append,
        lambda round_: dict.fromkeys(drops[round_ - 1], when),
    )
    return sim


def flat(arrays):
    return np.concatenate([arrays[name] for name in SIZES])


def algorithm_1(least, normalise, drops=DROPS):
    """The model, the residuals, and each round's contributors by coordinate."""
    model, residuals, history = np.zeros(74), np.zeros((6, 74)), []
    for round_, gone in enumerate(drops, 1):
        clients = [client for client in range(6) if client not in gone]
        values = np.array([flat(delta(client, round_)) for client in clients]) + residuals[clients]
        picked = np.zeros(values.shape, bool)
        for start, stop, keep in [(0, 60, 18), (60, 70, 3), (70, 74, 4)]:
            top = start + np.argsort(-np.abs(values[:, start:stop]))[:, :keep]
            np.put_along_axis(picked, top, True, axis=1)
        if len(clients) >= 3:
            picked &= picked.sum(axis=0) >= least
            weights, counts = np.take(WEIGHTS, clients), picked.sum(axis=0)
            divisor = np.maximum(counts, 1) * weights.mean() if normalise else weights.sum()
            model += weights @ (values * picked) / divisor
            history.append(counts)
        residuals[clients] = values * ~picked
        residuals[:, 70:] = 0
    return model, residuals, history


@pytest.mark.parametrize("name", ["plain", "flashe"])
@pytest.mark.parametrize(("least", "normalise"), [(1, True), (1, False), (3, True), (5, True)])
def test_training_equals_algorithm_1_in_numpy_with_dropouts_and_a_skip(name, least, normalise):
    scheme = {"name": name, "normalise": normalise} | ({"bits": 30} if name == "flashe" else {})
    sim = simulated(scheme, DROPS, min_per_coordinate=least)
    rounds, state = sim.rounds, sim.state()
    model, residuals, history = algorithm_1(least, normalise)
    np.testing.assert_allclose(flat(state.model.arrays), model, atol=1e-5)
    np.testing.assert_allclose([x["residual"] for x in state.memories], residuals, atol=1e-5)
    assert [bool(round_result.outcome.skipped) for round_result in rounds] == [
        False,
        False,
        True,
        False,
        False,
    ]
    for round_result, counts in zip([x for x in rounds if x.report], history, strict=True):
        notes, sent = round_result.report.notes, 25 * len(round_result.outcome.summed)
        opened = counts[counts > 0]
        assert notes["sent_share"] == pytest.approx(25 / 74)
        assert notes["opened_share"] == pytest.approx(len(opened) / 74)
        assert notes["thin_share"] == pytest.approx(np.sum(opened < 3) / max(len(opened), 1))
        assert notes["alone_share"] == pytest.approx(np.sum(opened == 1) / sent)
        assert notes["held_share"] == pytest.approx(1 - counts.sum() / sent)


@pytest.mark.parametrize(("sparsity", "least"), [(0, 1), (0.7, 1), (0.7, 2)])
def test_exact_schemes_train_one_model_under_each_masking_with_dropouts(sparsity, least):
    flashes = [{"name": "flashe", "masking": kind} for kind in ("single", "double", "adaptive")]
    models = []
    for scheme in ["quantized", *flashes, {"name": "flashe", "precompute": False}, PAILLIER]:
        settings = {"sparsity": sparsity, "min_per_coordinate": least, "sparsity_warmup": 2}
        models.append(simulated(scheme, DROPS[:4], **settings).model.tensors)
    assert np.frombuffer(models[0][0]).any()
    assert models[1:] == models[:1] * 5


def test_a_run_resumed_under_new_keys_equals_an_undisturbed_one(tmp_path):
    settings = {"task": "digits", "clients": 4, "sparsity": 0.9, "sparsity_warmup": 2}
    settings |= {"min_per_coordinate": 2, "dropout": 0.2}
    run(rounds=4, out=str(tmp_path / "whole"), **settings)
    run(rounds=2, out=str(tmp_path / "parts"), **settings)
    run(rounds=4, out=str(tmp_path / "parts"), resume=True, **settings)
    whole, parts = (tmp_path / name / "model.safetensors" for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()


@pytest.mark.parametrize("name", ["plain", "flashe"])
def test_buffers_take_the_weighted_mean_and_tied_weights_stay_tied(name):
    updates = [delta(client, 1) | {"bn.count": np.array(70_000)} for client in range(6)]
    updates = [update | {"tied": update["weight"]} for update in updates]
    mean = secure_mean(updates, name, WEIGHTS, sparsity=0.9).value
    variances = np.average([x["bn.running_var"] for x in updates], axis=0, weights=WEIGHTS)
    np.testing.assert_allclose(mean["bn.running_var"], variances, atol=1e-4)
    np.testing.assert_array_equal(mean["tied"], mean["weight"])
    assert mean["bn.count"] == 70_000


@pytest.mark.parametrize("name", ["plain", "flashe"])
def test_empty_scalar_and_all_zero_tensors_survive(name):
    update = {"empty": np.zeros((0, 3)), "scalar": np.array(2.0), "frozen": np.zeros((5, 4))}
    mean = secure_mean([update] * 3, name, sparsity=0.999).value
    for key, array in update.items():
        np.testing.assert_allclose(mean[key], array, rtol=1e-4, strict=True)


def test_the_warm_up_is_the_papers_and_counts_are_not_rounded_up_by_floats():
    layout = Layout.of({"weight": np.zeros(10)})
    paper = PublicParameters(layout, 3, sparsity=0.9, sparsity_warmup=30)
    expected = [Fraction(kept, 10) for kept in (8, 4, 2, 1) for _ in range(10)]
    assert [kept_share(paper, round_) for round_ in range(1, 41)] == expected
    assert kept_share(PublicParameters(layout, 3, sparsity=0.5, sparsity_warmup=3), 1) == 1
    assert kept_layout(PublicParameters(layout, 3, sparsity=0.7), RoundId(1, "train", 0)).count == 3


def test_index_sets_line_up_with_no_layer_and_with_no_earlier_round():
    # Every client picks the first tenth of one layer, and all of a buffer at the other end.
    sizes = {"weight": 8000, "bn.running_mean": 800}

    def change(client, round_, sizes):
        return {name: 1.0 * (np.arange(size) < 800) for name, size in sizes.items()}

    rounds = simulated("flashe", [(), ()], sizes, change, sparsity=0.9).rounds
    sums = [result.outcome.sum.sum["total"] for result in rounds]
    first, second = (sparse_encoding.decode(total["places"][0], 8800) for total in sums)
    chance = 1600**2 / 8800
    for other in (np.r_[:800, 8000:8800], second):
        assert abs(len(np.intersect1d(first, other)) - chance) < 6 * math.sqrt(chance)
    assert np.abs(np.bincount(first // 800) - 1600 / 11).max() < 6 * math.sqrt(1600 / 11)
    # What the threat model admits: equal picks are seen to be equal.
    assert len(set(sums[0]["places"])) == 1


def test_top_ten_percent_cuts_the_upload_sevenfold_with_indices_included():
    updates = np.random.default_rng(0).standard_normal((10, 101_770), np.float32)
    dense, sparse = secure_mean(updates), secure_mean(updates, sparsity=0.9)
    assert 7 < dense.upload_bytes / sparse.upload_bytes < 8.1
    # Ten index sets at 0.469 bits a coordinate, and 20 bits for each coordinate in their union.
    least = (10 * 0.469 * 101_770 + 20 * np.count_nonzero(sparse.value)) / 8
    assert least < sparse.download_bytes < 1.05 * least


@pytest.mark.parametrize(("sparsity", "double"), [(0.05, 1.0), (0.9, 0.0)])
def test_the_server_chooses_the_masking_that_makes_fewer_masks(sparsity, double):
    notes = {}
    for kind in ("single", "double", None):
        sim = simulated({"name": "flashe", "masking": kind}, sparsity=sparsity)
        notes[kind] = sim.rounds[0].report.notes
    assert notes[None]["double_masking"] == double
    assert notes[None]["masks"] == min(notes["single"]["masks"], notes["double"]["masks"])


def test_dense_rounds_turn_to_single_masking_once_dropout_has_been_heavy():
    drops = [[client for client in range(12) if client % 4]] * 2
    scheme = {"name": "flashe", "masking": "adaptive"}
    rounds = simulated(scheme, drops, clients=12, sparsity=0).rounds
    assert [x.report.notes["double_masking"] for x in rounds] == [1, 0]
    assert [x.report.notes["masks"] / 74 for x in rounds] == [8, 4]


@pytest.mark.parametrize(("precompute", "online"), [(True, 0), (False, 6)])
def test_masks_made_ahead_leave_no_aes_for_the_upload_and_never_repeat(
    precompute, online, monkeypatch
):
    payloads, streams, inside = [], [], []
    seed, encrypt = Masks._seed, Masks.encrypt

    def spy(self, *args):
        before = len(streams)
        payloads.append(encrypt(self, *args))
        inside.append(len(streams) - before)
        return payloads[-1]

    monkeypatch.setattr(Masks, "_seed", lambda self, i: streams.append(i) or seed(self, i))
    monkeypatch.setattr(Masks, "encrypt", spy)
    scheme = {"name": "flashe", "precompute": precompute}
    # Client 0 misses round 2, so the masks that it holds in round 3 are stale.
    simulated(scheme, [(), (0,), ()], change=lambda *_: dict.fromkeys(SIZES, 0), sparsity=0)
    assert inside[:11] == [2 * bool(online)] * 11
    assert inside[11:] == [2] + [2 * bool(online)] * 5
    assert len(set(payloads)) == 17


def test_a_sum_that_cannot_be_verified_for_want_of_a_receipt_is_skipped():
    sim = simulated("flashe", [(0,), ()], when=3, min_per_coordinate=2)
    assert "cannot be verified" in sim.rounds[0].outcome.skipped


def test_a_clear_sum_stands_if_clients_vanish_before_their_receipts():
    sim = simulated("plain", [range(4)], when=2, min_per_coordinate=2)
    assert sim.rounds[0].outcome.summed == list(range(6))
    np.testing.assert_allclose(flat(sim.model.arrays), algorithm_1(2, False, [()])[0], atol=1e-3)


@pytest.mark.parametrize("scheme", ["flashe", PAILLIER])
@pytest.mark.parametrize(
    "change",
    [
        lambda sets: [sparse_encoding.encode(np.arange(40), 40), *sets[1:]],
        lambda sets: sets[1:],
        lambda sets: [b"", *sets[1:]],
        lambda sets: [sets[1], sets[0], *sets[2:]],
    ],
)
def test_a_sum_opens_only_with_its_own_index_sets(scheme, change):
    def alter(party, request):
        if not request.get("news", {}).get("sums"):
            return None
        total = request["news"]["sums"][0]["sum"]["total"]
        total["places"] = change(total["places"])
        return request

    federation = Federation(5, scheme, accept=None, insecure=True)
    federation.alter = alter
    with pytest.raises(ValueError, match="No round changed the model"):
        federation.run(1, sparsity=0.5, min_per_coordinate=2, insecure=True)
    assert federation.said("a sum does not open")


@pytest.mark.parametrize("name", ["plain", "flashe"])
def test_the_server_rejects_an_index_set_of_the_wrong_size(name, monkeypatch):
    encode = sparse_encoding.encode
    monkeypatch.setattr(sparse_encoding, "encode", lambda places, count: encode(places[1:], count))
    with pytest.raises(ValueError, match="24 places in place of 25"):
        simulated(name)


@pytest.mark.parametrize(
    ("scheme", "settings", "reason"),
    [
        *((name, {}, "packs many positions") for name in ("paillier", "batchcrypt", "bfv", "ckks")),
        ("flashe", {"min_per_coordinate": 4}, "Set it to 3 or less"),
        ("plain", {"min_per_coordinate": 4}, "Set it to 3 or less"),
        ("flashe", {"masking": "triple"}, "scheme.masking"),
        ("flashe", {"normalise": "no"}, "scheme.normalise"),
    ],
)
def test_what_cannot_work_is_refused_with_its_reason(scheme, settings, reason):
    with pytest.raises(ValueError, match=reason):
        secure_mean(np.ones((3, 8)), scheme, sparsity=0.5, **settings)


def test_terms_say_when_they_bend_rule_6():
    def reason(**settings):
        return PublicParameters(Layout(()), 5, **settings)._thin_sums

    assert "as few as 2" in reason(sparsity=0.9, min_per_coordinate=2)
    assert reason(sparsity=0.9, min_per_coordinate=3) is None
    assert reason() is None
