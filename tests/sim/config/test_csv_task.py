import statistics
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from blindsum.sim import run
from blindsum.sim.config import plan as config_plan
from blindsum.sim.config.composition import compose
from blindsum.sim.config.plan import Plan
from blindsum.sim.engine import flower, totals
from blindsum.sim.engine.totals import secure_total
from blindsum.tasks.interface.task import Federation


def table(rows=150):
    rng = np.random.default_rng(0)
    dose = rng.normal(size=rows).round(2)
    return pd.DataFrame(
        {
            "site": np.resize(["a", "b", "c"], rows),
            "patient": rng.integers(60, size=rows),
            "dose": np.where(np.arange(rows) % 10 == 0, np.nan, dose),
            "stamp": 1e12 + rng.integers(100, size=rows) / 64,
            "ward": rng.choice(["Süd", "Nord"], rows),
            "y": (dose + rng.normal(size=rows) > 0).astype(int),
        }
    )


def plan(path, scheme="flashe", **task):
    task = {"name": "csv", "path": path, "label": "Y", "group": "patient", **task}
    return Plan.of(compose([], {"task": task, "scheme": scheme}))


def split(made):
    study = made.config["task"].source
    labels = study.rows["y"].astype(int).to_numpy()
    return study.split(labels, Federation(made.config["clients"], 0, {"name": "iid"}, "cpu"))


@pytest.fixture
def file(tmp_path):
    table().to_csv(tmp_path / "all.csv", index=False)
    return tmp_path / "all.csv"


@pytest.mark.parametrize("site", ["site", None])
def test_no_patient_is_on_both_sides_of_the_test_split(file, site):
    parts, test = split(plan(file, site=site))
    train, patients = np.concatenate(parts), table()["patient"]
    assert sorted([*train, *test]) == list(range(150))
    assert not set(patients[train]) & set(patients[test])
    assert len(set(patients[test])) == patients.nunique() // 5
    assert len(parts) == (3 if site else 10)


def test_scales_are_those_of_the_pooled_training_rows_under_every_scheme(file, monkeypatch):
    used = []
    monkeypatch.setattr(
        config_plan, "secure_total", lambda *a: used.append(a[0]) or secure_total(*a)
    )
    schemes = ["plain", "quantized", "flashe", "bfv", "ckks", "falkor", "secaggplus"]
    plans = [plan(file, scheme, site="site") for scheme in schemes]
    first, *others = (made.task().encoding for made in plans)
    assert [scheme.name for scheme in used] == schemes
    assert all(other == first for other in others)
    pooled = table().iloc[np.concatenate(split(plans[0])[0])]
    for name in ("dose", "stamp"):
        values = pooled[name].dropna().tolist()
        exact = statistics.mean(values), statistics.pstdev(values)
        assert first.scales[name] == pytest.approx(exact, rel=1e-13)
    assert (first.flagged, first.categories) == (["dose"], {"ward": ["nord", "süd"]})


@settings(max_examples=8, phases=[Phase.generate])
@given(st.lists(st.integers(-(2**300), 2**300), min_size=3, max_size=5))
def test_secure_totals_are_exact_whatever_their_size_and_sign(numbers):
    made = Plan.of(compose([], {}))
    rows = [[Fraction(n, 2**150), *range(120)] for n in numbers]
    total = secure_total(made.scheme, replace(made.terms, clients=len(rows)), [], rows)
    assert total == [Fraction(sum(numbers), 2**150), *(len(rows) * n for n in range(120))]


def test_the_scaling_round_counts_as_set_up(file, tmp_path, monkeypatch):
    def set_up(out):
        task = {"name": "csv", "path": str(file), "label": "y", "site": "site"}
        return run(task=task | {"solver": "sgd"}, rounds=1, out=tmp_path / out)["setup"]["bytes"]

    carried, transmit = [], flower.transmit

    def counted(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(
                flower, "transmit", lambda m: carried.append(flower.serialise(m)) or transmit(m)
            )
            return secure_total(*arguments)

    monkeypatch.setattr(config_plan, "secure_total", counted)
    secure = set_up("secure")
    monkeypatch.setattr(config_plan, "secure_total", lambda *a: totals.clear_total(a[-1]))
    assert secure - set_up("clear") == pytest.approx(sum(map(len, carried)), rel=0.01)


def test_a_scheme_that_rounds_integers_is_refused(monkeypatch):
    exact = totals.one_round

    def rounded(scheme, terms, updates, weights):
        coarse = [{k: v.astype(np.float32).astype(np.int64) for k, v in u.items()} for u in updates]
        return exact(scheme, terms, coarse, weights)

    monkeypatch.setattr(totals, "one_round", rounded)
    made = Plan.of(compose([], {"clients": 3}))
    with pytest.raises(ValueError, match="does not average integer tensors exactly"):
        secure_total(made.scheme, made.terms, [], [[Fraction(1)]] * 3)


def test_auroc_is_the_mann_whitney_statistic(file):
    made = plan(file, site="site")
    task = made.task()
    outputs, truth = task.outputs(task.initial()).numpy(), table()["y"][split(made)[1]].to_numpy()
    margin = outputs[:, 1] - outputs[:, 0]
    pairs = truth.sum() * (1 - truth).sum()
    wanted = mannwhitneyu(margin[truth == 1], margin[truth == 0]).statistic / pairs
    assert task.score(task.initial())["auroc"] == pytest.approx(wanted)


def test_sites_that_save_their_files_differently_train_the_same_model(tmp_path):
    a, b, c = (rows.drop(columns="site") for _, rows in table().groupby("site"))
    for folder in ("clean", "mixed"):
        (tmp_path / folder).mkdir()
    for name, rows in zip("abc", (a, b, c), strict=True):
        rows.to_csv(tmp_path / f"clean/{name}.csv", index=False)
    a.to_csv(tmp_path / "mixed/a.CSV", sep=";", decimal=",", encoding="cp1252")
    b.astype({"y": float, "patient": float}).to_parquet(tmp_path / "mixed/b.parquet")
    c = c.assign(ward=c["ward"].str.upper()).iloc[:, ::-1].rename(columns=str.title)
    c.to_csv(tmp_path / "mixed/c.csv.gz", index=False, na_rep="NA")
    tasks = [plan(tmp_path / folder).task() for folder in ("clean", "mixed")]
    for client in range(3):
        one, other = (task.train(task.initial(), client, 1).arrays for task in tasks)
        assert np.array_equal(one["weight"], other["weight"])


def test_every_problem_of_a_study_is_listed_at_once(tmp_path):
    rows = table()
    rows.assign(note=[f"n{i}" for i in range(150)]).to_csv(tmp_path / "a.csv", index=False)
    rows.assign(dose="high").to_csv(tmp_path / "b.csv", index=False)
    rows[:0].to_csv(tmp_path / "c.csv", index=False)
    rows.assign(site=rows["site"].mask(rows.index == 3)).to_csv(tmp_path / "d.csv", index=False)
    task = {"name": "csv", "path": tmp_path, "label": "y", "group": "site", "ignore": ["stump"]}
    with pytest.raises(ValueError, match="8 problems") as caught:
        Plan.of(compose([], {"task": task, "scheme": "paillier", "sparsity": 0.9, "rounds": 0}))
    for part in (
        "rounds must be",
        "c.csv has no rows",
        "Did you mean 'stamp'",
        "'note' is in a.csv and not in b.csv, d.csv",
        "numbers in a.csv, d.csv and text in b.csv",
        "d.csv: row 5, column 'site'",
        "like an identifier",
        "Set sparsity=0",
    ):
        assert part in str(caught.value)
