import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from blindsum.tasks.interface.task import DataError, Federation
from blindsum.tasks.models.networks import Augment, NextCharacter, Sentiment
from blindsum.tasks.training.muon import orthogonalised
from blindsum.tasks.training.supervised import Recipe, Rows, Supervised, pick_device

INPUTS = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
ROWS = Rows(torch.tensor(INPUTS), torch.tensor(INPUTS.argmax(1)))


def make(model=lambda: nn.Linear(4, 4, bias=False), rows=20, seed=0, **recipe):
    parts = [np.arange(rows), np.arange(rows, 300)]
    return Supervised(model, ROWS, ROWS, parts, Federation(2, seed, {}, "cpu"), Recipe(**recipe))


def gradient(weight):
    """Of the cross-entropy on the first client's rows."""
    odds = np.exp(INPUTS[:20] @ weight.T)
    return (odds / odds.sum(1, keepdims=True) - np.eye(4)[ROWS.targets[:20]]).T @ INPUTS[:20] / 20


def test_one_step_at_rate_one_subtracts_the_gradient():
    task = make(lr=1.0, steps=1)
    before = task.initial()["weight"]
    trained = task.train({"weight": before}, 0, 1)
    np.testing.assert_allclose(before - trained.arrays["weight"], gradient(before), atol=1e-6)
    assert trained.weight == 20


def test_rmsprop_follows_its_formula_and_its_rate_decays_across_rounds():
    task = make(optimizer="rmsprop", lr=0.01, decay=0.5, steps=2)
    weight, square = task.initial()["weight"], 0
    for step in (4, 5):
        square = 0.9 * square + 0.1 * gradient(weight) ** 2
        weight = weight - 0.01 / (1 + 0.5 * step) * gradient(weight) / (np.sqrt(square) + 1e-7)
    np.testing.assert_allclose(task.train(task.initial(), 0, 3).arrays["weight"], weight, atol=1e-6)


def test_scores_match_numpys():
    task = make()
    logits = INPUTS @ task.initial()["weight"].T
    losses = np.log(np.exp(logits).sum(1)) - logits[range(300), ROWS.targets]
    expected = {"accuracy": np.mean(logits.argmax(1) == INPUTS.argmax(1)), "loss": losses.mean()}
    assert task.score(task.initial()) == pytest.approx(expected, rel=1e-5)


def test_a_round_depends_only_on_its_arguments_and_the_seed():
    def model():
        return nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4), nn.Linear(4, 4))

    def weight(task, round_=2):
        return task.train(task.initial(), 0, round_).arrays["2.weight"].tobytes()

    fresh, used, other = (make(model, seed=s, optimizer="adam", batch_size=8) for s in (0, 0, 1))
    used.warm_up()
    used.score(used.train(used.initial(), 1, 1).arrays)
    assert weight(fresh) == weight(used) != weight(other)
    assert weight(fresh) != weight(fresh, 3)


def test_the_callers_randomness_threads_and_arrays_are_left_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    task = make(threads=threads + 1)
    arrays = task.initial()
    kept = arrays["weight"].copy()
    task.train(arrays, 0, 1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
    np.testing.assert_array_equal(arrays["weight"], kept)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 3))
def test_rounds_of_a_few_steps_go_through_every_row_before_any_comes_again(rows, size, steps):
    task = make(rows=rows, batch_size=size, steps=steps)
    seen = torch.cat([b for round_ in range(1, 2 * rows + 1) for b in task._batches(0, round_)])
    assert sorted(seen[:rows]) == sorted(seen[rows : 2 * rows]) == list(range(rows))


def test_batchnorm_survives_a_lone_last_row():
    task = make(lambda: nn.BatchNorm1d(4), rows=17, batch_size=8)
    assert task.train(task.initial(), 0, 1).arrays["num_batches_tracked"] == 2


def test_tied_and_frozen_tensors_do_not_travel_but_are_exported():
    def model():
        layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4, bias=False))
        layers[1].weight = layers[0].weight
        layers[0].bias.requires_grad_(False)
        return layers

    task = make(model)
    trained = task.train(task.initial(), 0, 1).arrays
    assert (list(trained), task.parameters) == (["0.weight"], 16)
    exported = task.export(trained)
    assert set(exported) == set(model().state_dict())
    np.testing.assert_array_equal(exported["1.weight"], trained["0.weight"])


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_an_unusable_device_is_named(name):
    with pytest.raises(DataError, match=f"device={name} cannot be used"):
        pick_device(name)


def test_the_sentiment_model_equals_torchs_bidirectional_lstm_on_unpadded_rows():
    vectors = torch.tensor(INPUTS)
    model, reference = Sentiment(vectors), nn.LSTM(4, 100, bidirectional=True)
    backward = {f"{name}_reverse": value for name, value in model.backward.state_dict().items()}
    reference.load_state_dict(model.onward.state_dict() | backward)
    words = torch.tensor([[3, 1, 4, 5, 0], [9, 0, 0, 0, 0], [2, 6, 0, 0, 0], [0, 0, 0, 0, 0]])
    ends = [reference(vectors[row[:n]])[1][0] for row, n in zip(words, (4, 1, 2, 1), strict=True)]
    torch.testing.assert_close(model(words), model.head(torch.stack(ends).flatten(1))[:, 0])


def test_augmentation_shifts_and_mirrors_in_training_only():
    image = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    padded = np.pad(image, [(0, 0), (3, 3), (3, 3)], "edge")
    shifted = [padded[:, y : y + 32, x : x + 32] for y, x in np.ndindex(7, 7)]
    allowed = {view.tobytes() for crop in shifted for view in (crop, crop[:, :, ::-1])}
    batch = torch.tensor(image).expand(3000, -1, -1, -1)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        assert {view.tobytes() for view in Augment()(batch).numpy()} == allowed
    assert torch.equal(Augment().eval()(batch), batch)


def test_a_cycles_rate_rises_for_a_tenth_falls_to_nothing_and_starts_again():
    task = make(lr=2.0, steps=1, cycle=20)
    before = task.initial()["weight"]
    steps = [before - task.train({"weight": before}, 0, n).arrays["weight"] for n in range(1, 41)]
    rates = np.interp(np.arange(40) % 20 + 0.5, [0, 2, 20], [0, 2, 0])
    np.testing.assert_allclose(steps, rates[:, None, None] * gradient(before), atol=1e-6)


def test_a_long_gradient_is_cut_to_the_norm():
    task = make(lr=1.0, steps=1, max_grad_norm=0.01)
    before = task.initial()["weight"]
    step, whole = before - task.train({"weight": before}, 0, 1).arrays["weight"], gradient(before)
    np.testing.assert_allclose(step, 0.01 * whole / np.linalg.norm(whole), atol=1e-6)


def test_bfloat16_rounds_the_products_and_keeps_the_weights_in_float32():
    task = make(lr=1.0, steps=1, precision="bfloat16")
    before = task.initial()["weight"]
    after = task.train({"weight": before}, 0, 1).arrays["weight"]
    assert after.dtype == np.float32
    assert 1e-5 < np.abs(before - after - gradient(before)).max() < 1e-2


@pytest.mark.parametrize(
    "setting", [{"cycle": 0}, {"cycle": 1.5}, {"max_grad_norm": 0}, {"precision": "half"}]
)
def test_a_bad_setting_of_a_recipe_is_named(setting):
    with pytest.raises(DataError, match=f"task.{next(iter(setting))}"):
        Recipe(**setting)


@pytest.mark.parametrize(("rows", "steps"), [(1, 1), (3, 7)])
@pytest.mark.parametrize(("rounded", "error"), [(False, 1e-5), (True, 0.1)])
def test_the_gru_has_the_outputs_and_gradients_of_torchs_own(rows, steps, rounded, error):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, symbols = NextCharacter(nn.GRU, 9, 5, 6), torch.randint(9, (rows, steps))
    with torch.autocast("cpu", torch.bfloat16, rounded):
        ours = model(symbols).float()
    theirs = model.output(model.cell(model.embedding(symbols))[0])
    found, expected = (
        [y, *torch.autograd.grad(y.sin().sum(), [*model.parameters()])] for y in (ours, theirs)
    )
    torch.testing.assert_close(found, expected, atol=error, rtol=0)


def test_a_window_cuts_the_context_in_training_only():
    model, symbols = NextCharacter(nn.GRU, 9, 5, 6, window=2), torch.arange(8).reshape(2, 4)
    cut, whole = model(symbols), model.eval()(symbols)
    torch.testing.assert_close(cut, torch.cat([model(x) for x in symbols.split(2, 1)], 1))
    assert not torch.allclose(cut, whole)


@pytest.mark.parametrize("shape", [(3, 8, 30), (1, 30, 8)])
def test_muons_step_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrices = torch.tensor(np.random.default_rng(0).normal(size=shape) * 1e-3).float()
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices) @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(values, diagonal.diag_embed(), atol=1e-3, rtol=0)
    assert 0.6 < diagonal.min() <= diagonal.max() < 1.25


@pytest.mark.parametrize("convolved", [True, False])
def test_muon_learns_with_convolutions_and_without(convolved):
    def model():
        layers = nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 4, 4, bias=False), nn.Flatten()
        return nn.Sequential(*layers) if convolved else nn.Linear(4, 4)

    task = make(model, optimizer="muon", lr=0.5, momentum=0.5, epochs=3)
    assert task.score(task.train(task.initial(), 1, 1).arrays)["accuracy"] > 0.85
