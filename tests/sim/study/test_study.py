"""`task=csv` from its settings to its folder, under real secure sums."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn import datasets, metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from blindsum.sim import compare, estimate_costs, run
from blindsum.sim.config import Plan, compose
from blindsum.sim.engine import flower
from blindsum.sim.runners.study import choose_solver
from blindsum.sim.study import client, server
from blindsum.tasks import predict
from blindsum.tasks.interface import Federation
from study_tables import patients, uneven, write

pytestmark = pytest.mark.usefixtures("no_curves")
slow = pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")


def study(folder, **task):
    return {"task": {"name": "csv", "path": folder, "label": "y", **task}}


@pytest.fixture
def sites(tmp_path):
    return write(tmp_path / "sites", uneven(patients()))


@pytest.mark.parametrize(
    "name", ["iris", "diabetes", *(pytest.param(x, marks=slow) for x in ("wine", "breast_cancer"))]
)
def test_the_defaults_reach_scikit_learns_score_on_the_same_test_rows(tmp_path, name):
    data = getattr(datasets, f"load_{name}")(as_frame=True)
    parts = uneven(data.data.assign(y=data.target))  # Unshuffled, so some sites have one class.
    done = run(**study(write(tmp_path / "sites", parts)), out=tmp_path / "run")
    held = pd.read_csv(done.folder / "test_rows.csv").groupby("site")["row"]
    test = pd.concat(parts["abcd".index(site[0])].iloc[rows - 2] for site, rows in held).index
    x, y, linear = data.data, data.target, name == "diabetes"
    peer = make_pipeline(StandardScaler(), LinearRegression() if linear else LogisticRegression())
    theirs = peer.fit(x.drop(test), y.drop(test)).score(x.loc[test], y[test])
    ours = done["metrics"]["r2"] if linear else done["accuracy"]
    print(f"{name}: ours {ours:.4f}, scikit-learn {theirs:.4f}, {done['rounds']} rounds")
    assert done["converged"] and abs(len(test) - len(x) / 5) < 4
    assert ours == pytest.approx(theirs, abs=1e-9)
    found = predict(done.folder, x.loc[test])
    score = metrics.r2_score if linear else metrics.accuracy_score
    assert score(y[test], found["prediction"]) == pytest.approx(ours)
    if not linear:
        areas = [metrics.roc_auc_score(y[test] == k, found[f"probability_{k}"]) for k in set(y)]
        assert done["metrics"]["auroc"] == pytest.approx(np.mean(areas), abs=0.002)


@pytest.mark.parametrize(
    "schemes",
    [
        ["ckks"],
        pytest.param(["committee", "falkor", "paillier", "secaggplus", "quantized"], marks=slow),
    ],
)
def test_every_scheme_gives_the_clear_model_and_every_byte_is_counted(
    sites, tmp_path, monkeypatch, schemes
):
    carried, transmit = [], flower.transmit
    monkeypatch.setattr(
        flower, "transmit", lambda m: carried.append(flower.serialise(m)) or transmit(m)
    )
    for module in (client, server):  # The names of the columns then take several sums.
        monkeypatch.setattr(module, "PART", 999)
    runs = list(compare(**study(sites), schemes=["plain", *schemes], out=tmp_path / "o").values())
    first, *others = (pd.read_csv(x.folder / "coefficients.csv") for x in runs)
    for other in others:
        pd.testing.assert_frame_equal(other, first, rtol=1e-9)
    seen = [x["threat_model"]["server_sees"] for x in runs]
    assert seen[:2] == ["each site's own sums", "the sums over all sites"]
    counted = sum(
        x["setup"]["bytes"] + 4 * (x.history["upload_bytes"] + x.history["download_bytes"]).sum()
        + x.history["helper_bytes"].sum()
        for x in runs
    )  # fmt: skip
    assert counted == pytest.approx(sum(map(len, carried)))
    assert len(estimate_costs(tmp_path / "o")) == len(runs)


@pytest.mark.parametrize(
    ("overrides", "solver", "rounds"),
    [
        ([], "newton", 500),
        (["rounds=5", "scheme=ckks", "seed=3"], "newton", 5),
        (["task.lr=0.05"], "sgd", 10),  # Its default, as in a sweep.
        (["dropout=0.1", "rounds=3"], "sgd", 3),
    ],
)
def test_a_setting_of_sgd_chooses_it(sites, overrides, solver, rounds):
    config = compose(overrides, study(sites))
    assert (choose_solver(config), config["rounds"]) == (solver, rounds)


def test_newton_refuses_by_name_what_it_cannot_obey(sites):
    with pytest.raises(ValueError, match=r"dropout, task\.lr cannot apply"):
        run("dropout=0.1", **study(sites, solver="newton", lr=1))
    with pytest.raises(ValueError, match="privacy=row does not cover a study's statistics"):
        run("privacy=row", **study(sites))


@pytest.mark.parametrize("hidden", [pytest.param(None, marks=slow), 3])
def test_a_run_of_release_0_1_resumes_by_sgd_and_its_model_predicts(tmp_path, hidden):
    frame = patients()
    frame.loc[:9, "sex"] = "M"  # That release let this pass.
    folder, given = write(tmp_path / "sites", uneven(frame)), {"hidden": hidden} if hidden else {}
    meant = {"solver": "sgd", "spellings": {"sex": {"m": "m"}}, **given}
    whole = run(**study(folder, **meant), rounds=2, out=tmp_path / "whole")
    old = run(**study(folder, **meant), rounds=1, out=tmp_path / "old")
    config = old.config
    for key in ("solver", "model", "penalty", "min_cell", "columns", "classes", "spellings"):
        del config["task"][key]
    (old.folder / "config.yaml").write_text(yaml.safe_dump(config))
    resumed = run(**study(folder, **given), rounds=2, out=old.folder, resume=True)
    assert resumed["metrics"] == whole["metrics"]
    tables = compose([], study(folder, **meant))
    Plan.of(tables)
    labels = (frame["y"] == "Yes").to_numpy(int)
    test = frame.iloc[tables["task"].source.split(labels, Federation(4, 0, {}, "cpu"))[1]]
    found = predict(resumed.folder, test)
    loss = metrics.log_loss(test["y"], found.filter(like="probability"))
    assert loss == pytest.approx(resumed["metrics"]["loss"], rel=1e-5)


def test_an_unfinished_fit_says_so_and_resumes_to_the_whole_one(sites, tmp_path, capsys):
    settings = study(sites) | {"scheme": "plain", "resume": True}
    short = run(**settings, rounds=1, out=tmp_path / "run")
    said = capsys.readouterr().err
    assert "classes 'No' (" in said and "a.csv 120, b.csv 60, c.csv 36, d.csv 24" in said
    assert "NOT converged" in said and "NOT converged" in short["remark"]
    assert short["converged"] is False
    done = run(**settings, out=tmp_path / "run")
    assert done["converged"] and done["rounds"] == len(done.history) > 1
    shutil.rmtree(sites)
    assert run(**settings, out=tmp_path / "run") == done


def test_users_text_stays_text_in_every_file(tmp_path):
    frame = patients().replace({"Ost": "=cmd|x", "Yes": "<b>"}).rename(columns={"dose": "@dose"})
    folder = write(tmp_path / "all", [frame])
    done = run(**study(folder / "a.csv"), clients=3, scheme="plain", out=tmp_path / "run")
    for name in ("cohort.csv", "coefficients.csv"):
        cells = pd.read_csv(done.folder / name)[["column", "value"]].to_numpy().ravel().tolist()
        assert {"'=cmd|x", "'@dose"} <= set(cells)
    page = (done.folder / "study.md").read_text("utf-8")
    assert r"=cmd\|x" in page and "<b>" not in page
    assert json.loads((done.folder / "study.json").read_text())["classes"] == ["<b>", "No"]
