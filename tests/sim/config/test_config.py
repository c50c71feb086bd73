import math

import numpy as np
import pytest

from blindsum.crypto.common.errors import ConfigError
from blindsum.sim import cross_silo
from blindsum.sim.config import preflight
from blindsum.sim.config.composition import GROUPS, choices, compose
from blindsum.sim.config.plan import Plan
from blindsum.sim.runners.comparison import configure

OPTIONS = [f"{group}={name}" for group in GROUPS for name in choices(group, built_in=True)]
NEEDS = {"task=csv": "task.path=.*task.label=", "task=own": "task._target_"}


@pytest.mark.parametrize("option", OPTIONS)
def test_every_config_composes_into_a_plan(option):
    config = compose([option], {})
    if cross_silo.handles(config):  # These have no Plan.
        cross_silo.check(config)
    elif option in NEEDS:
        with pytest.raises(ConfigError, match=NEEDS[option]):
            Plan.of(config)
    else:
        assert Plan.of(config).terms.clients == config["clients"]


@pytest.mark.parametrize(
    ("overrides", "settings", "meant"),
    [
        (["round=3"], {}, "rounds"),
        (["+round=3"], {}, "rounds"),
        ([], {"cleints": 3}, "clients"),
        (["lr=0.1"], {}, "task.lr"),
        (["task=digit"], {}, "digits"),
        ([], {"scheme": "flash"}, "flashe"),
        (["scheme.bit=8"], {}, "bits"),
        (["task=csv", "task.lable=y"], {}, "label"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(overrides, settings, meant):
    with pytest.raises(ConfigError, match=f"Did you mean '{meant}'"):
        Plan.of(compose(overrides, settings))


@pytest.mark.parametrize("value", [0, -1, math.nan])
def test_zero_negative_and_nan_are_refused_by_name_all_at_once(value):
    keys = ["clients", "rounds", "participation", "min_clients", "score_every", "scheme.bits"]
    keys += ["optimizer.eta", "partition.alpha", "task.lr", "task.batch_size", "task.epochs"]
    config = compose(["optimizer=fedadam", "partition=dirichlet"], dict.fromkeys(keys, value))
    with pytest.raises(ConfigError) as caught:
        Plan.of(config)
    named = [line.split()[1] for line in str(caught.value).splitlines()[1:]]
    assert sorted(named) == sorted(keys)


def test_keyword_values_are_not_parsed():
    config = compose([], {"out": "a=b,${c}", "rounds": np.int64(3)})
    assert (config["out"], config["rounds"], type(config["rounds"])) == ("a=b,${c}", 3, int)


def test_a_comparison_lists_the_problems_of_all_its_schemes():
    schemes = ["flash", "paillier", {"name": "flashe", "bits": 48}]
    with pytest.raises(ConfigError) as caught:
        configure([], schemes, {"sparsity": 0.5, "clients": 2**18, "rounds": 0})
    for part in ("Did you mean 'flashe'", "paillier cannot use sparsity", "64", "rounds must"):
        assert str(caught.value).count(part) >= 1
    assert str(caught.value).count("rounds must") == 1


def test_a_model_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(preflight, "machine_memory", lambda: 10_000)
    with pytest.raises(ConfigError, match=r"2,410 values.*Freeze"):
        Plan.of(compose([], {})).task()


def test_the_memory_check_counts_the_updates_that_wait_between_exchanges(monkeypatch):
    monkeypatch.setattr(preflight, "machine_memory", lambda: 2410 * 4 * 20)
    with pytest.raises(ConfigError, match=r"30 clients holds its update, so lower participation"):
        Plan.of(compose([], {"clients": 30})).task()
    for fitting in ({"participation": 0.4}, {"scheme": "plain"}):  # Which has one exchange.
        assert Plan.of(compose([], {"clients": 30, **fitting})).task().parameters == 2410


@pytest.mark.parametrize("name", ["ckks", "bfv", "paillier"])
def test_ciphertexts_that_cannot_fit_in_memory_are_refused_unless_projected(name, monkeypatch):
    monkeypatch.setattr(preflight, "machine_memory", lambda: 3_000_000)
    scheme = {"name": name, "params": "paper", "batched": False}
    with pytest.raises(ConfigError, match=f"{name}'s ciphertexts. Set execution=projected"):
        Plan.of(compose([], {"scheme": scheme})).task()
    for fitting in ({"scheme": scheme, "execution": "projected"}, {"scheme": name}):
        assert Plan.of(compose([], fitting)).task().parameters == 2410


def test_a_broken_file_in_the_users_folder_is_named(tmp_path, monkeypatch):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/mine.yaml").write_text("a: [1\n")
    monkeypatch.setenv("BLINDSUM_CONFIGS", str(tmp_path))
    with pytest.raises(ConfigError, match=r"mine\.yaml"):
        compose(["task=mine"], {})


def test_a_tilde_in_out_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert compose([], {"out": "~/runs"})["out"] == str(tmp_path / "runs")
    assert compose(["out='~/runs'"], {})["out"] == str(tmp_path / "runs")
