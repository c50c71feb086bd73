"""FedProx, SCAFFOLD and a user's own step, against the papers' formulas in NumPy."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from blindsum.sim import run
from blindsum.sim.config.composition import compose
from blindsum.sim.config.plan import Plan
from blindsum.sim.records.reader import read_rounds
from blindsum.tasks import TorchTask

pytestmark = pytest.mark.usefixtures("no_curves")
RNG = np.random.default_rng(0)
SITES = [(RNG.normal(n, 1, (10 + 5 * n, 3)) / 3, RNG.normal(n, 1, 10 + 5 * n)) for n in range(4)]
LR, STEPS = 0.1, 3


def linear():
    model = nn.Linear(3, 1, bias=False)
    nn.init.ones_(model.weight)
    return model


def task(**settings):
    return TorchTask(linear(), SITES, SITES[0], lr=LR, steps=STEPS, batch_size=99, **settings)


def gradient(client, weight):
    x, y = SITES[client]
    return 2 * (x @ weight - y) @ x / len(y)


def trained(result):
    return load_file(result.folder / "model.safetensors")["weight"][0]


def test_fedprox_descends_the_loss_plus_the_proximal_term(tmp_path):
    x = np.ones(3)
    for _ in range(2):
        ys = [x] * 4
        for _ in range(STEPS):
            ys = [y - LR * (gradient(i, y) + 2.5 * (y - x)) for i, y in enumerate(ys)]
        x = np.average(ys, 0, [len(y) for _, y in SITES])
    fedprox = {"name": "fedprox", "mu": 2.5}
    result = run(task=task(), algorithm=fedprox, scheme="plain", rounds=2, out=tmp_path)
    np.testing.assert_allclose(trained(result), x, atol=1e-5)


@pytest.mark.parametrize(("scheme", "participation"), [("plain", 0.75), ("flashe", 1.0)])
def test_scaffold_is_the_papers_option_two_across_a_resume(scheme, participation, tmp_path):
    sampled = {}

    def step(model, batch, optimizer, local):
        if local.steps == STEPS:  # Not the warm-up.
            sampled.setdefault(local.round, set()).add(local.client)
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(model(batch[0])[:, 0], batch[1])).backward()
        optimizer.step()
        return loss

    settings = {"algorithm": "scaffold", "scheme": scheme, "participation": participation}
    run(task=task(train_step=step), **settings, rounds=2, out=tmp_path)
    result = run(task=task(train_step=step), **settings, rounds=4, out=tmp_path, resume=True)
    x, c, own = np.ones(3), np.zeros(3), np.zeros((4, 3))
    for _, clients in sorted(sampled.items()):
        ys, before = [], own.copy()
        for i in clients:
            y = x
            for _ in range(STEPS):
                y = y - LR * (gradient(i, y) - own[i] + c)
            own[i] += (x - y) / (STEPS * LR) - c
            ys.append(y)
        x, c = np.mean(ys, 0), c + (own - before).sum(0) / 4
    assert set(map(len, sampled.values())) == {4 * participation}
    np.testing.assert_allclose(trained(result), x, atol=2e-4)
    assert list(load_file(tmp_path / "model.safetensors")) == ["weight"]


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_weight_decay_follows_each_optimisers_formula(optimizer):
    settings = {"task.optimizer": optimizer, "task.weight_decay": 0.5, "task.steps": 1}
    built = Plan.of(compose([], {"task": task(), **settings})).task()
    step = gradient(0, np.ones(3))
    expected = 1 - LR * (0.5 + (step if optimizer == "sgd" else np.sign(step)))
    weight = built.train(built.initial(), 0, 1).arrays["weight"][0]
    np.testing.assert_allclose(weight, expected, atol=1e-6)


def takes_decay(weight_decay):
    return task(name=f"decay{weight_decay}")


def test_a_function_that_takes_weight_decay_gets_it_and_the_optimiser_does_not(monkeypatch):
    monkeypatch.setattr(np, "takes_decay", takes_decay, raising=False)
    plan = Plan.of(compose([], {"task": {"_target_": "numpy.takes_decay", "weight_decay": 0.5}}))
    assert (plan.config["task"]["name"], plan.task()._recipe.weight_decay) == ("decay0.5", 0)


def counting(model, batch, optimizer, local):
    local.state["steps"] = local.state.get("steps", 0) + 1
    with torch.no_grad():
        model.weight.copy_(local.received["weight"] + local.client)
    return local.state["steps"] * (local.step + 1 == local.steps) * local.steps


def test_a_clients_state_is_its_own_and_lasts_from_round_to_round(tmp_path):
    result = run(task=task(train_step=counting), scheme="plain", rounds=3, out=tmp_path)
    losses = [row["train_metrics"]["loss"] for row in read_rounds(tmp_path)]
    assert losses == pytest.approx([3, 6, 9])
    np.testing.assert_allclose(trained(result), 1 + 3 * (15 + 40 + 75) / 70, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "scaffold", "dropout": 0.1}, "scaffold needs dropout=0"),
        ({"algorithm": {"name": "fedprox", "mu": -1}}, "algorithm.mu must be"),
        ({"task": "logreg", "algorithm": "fedprox"}, "algorithm=fedprox cannot apply"),
        ({"task": "psi", "algorithm": "fedprox"}, "algorithm does not apply"),
        ({"task": task(train_step=counting), "algorithm": "fedprox"}, "acts in optimizer.step"),
        ({"task": task(train_step=lambda *a: a[2].step(int)), "algorithm": "scaffold"}, "closure"),
        ({"task": task(train_step=lambda *_: None)}, "must return the batch's loss"),
        ({"task": task(train_step=lambda m, *a: a[2].state.update(m=m) or 0)}, "kept.*Linear"),
        ({"task": task(train_step=lambda *a: a[3].state.update(f=lambda: 0) or 0)}, "be kept"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(**settings, rounds=1, out=tmp_path)
