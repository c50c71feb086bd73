import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from blindsum.sim import run
from blindsum.tasks import TorchTask

pytestmark = pytest.mark.usefixtures("no_curves")
INPUTS = torch.rand(240, 1, 6, 6, generator=torch.Generator().manual_seed(0))
LABELS = INPUTS[:, 0, 0, :3].argmax(1)


def task(labels=(LABELS,) * 3, **settings):
    def model():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 3))

    sites = [(INPUTS[n::3], own[n::3]) for n, own in enumerate(labels)]
    return TorchTask(model, sites, (INPUTS, LABELS), **settings)


@pytest.fixture
def weights(tmp_path_factory):
    def trained(*overrides, scheme="plain", **settings):
        out = tmp_path_factory.mktemp("run")
        run(*overrides, scheme=scheme, rounds=1, out=out, **{"task": task()} | settings)
        return load_file(out / "model.safetensors")["1.weight"]

    return trained


def test_a_bad_clients_update_counts_by_the_factor(weights):
    whole, without = weights(), weights("attack=scale", "attack.factor=0")
    assert np.abs(whole - without).max() > 1e-3
    scaled = weights("attack=scale", scheme="flashe")
    assert scaled == pytest.approx(without - 50 * (whole - without), abs=1e-4)


def test_flipping_labels_equals_training_on_flipped_labels(weights):
    flipped = weights(task=task([LABELS, 2 - LABELS, LABELS]))
    assert (weights("attack=flip_labels", "attack.clients=[1]") == flipped).all()


def test_a_backdoor_takes_hold_and_leaves_accuracy_high(tmp_path):
    def scores(clients):
        attack = {"name": "backdoor", "clients": clients, "label": 3}
        return run(scheme="plain", clients=4, rounds=3, attack=attack, out=tmp_path / str(clients))

    clean, bad = scores(0), scores(2)
    assert clean["metrics"]["backdoor"] < 0.3 < 0.8 < bad["metrics"]["backdoor"]
    assert bad["accuracy"] > clean["accuracy"] - 0.1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("attack.clients=2", "needs attack=scale"),
        ("attack=scale attack.clients=11", "attack.clients"),
        ("attack=scale attack.clients=[10]", "Each entry of attack.clients"),
        ("attack=scale attack.factor=nan", "attack.factor"),
        ("attack=scale privacy=row", "takes no transform"),
        ("attack=backdoor attack.label=10", "from 0 to 9"),
        ("attack=flip_labels task=logreg", "trains a torch model"),
    ],
)
def test_an_attack_that_cannot_run_is_refused_before_training(overrides, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(*overrides.split(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
