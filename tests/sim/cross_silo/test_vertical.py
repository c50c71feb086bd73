import csv
import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from blindsum.sim import load_runs, run
from blindsum.sim.records.reader import read_rounds
from blindsum.strategies.cross_silo.table import held_out

pytestmark = pytest.mark.usefixtures("no_curves")
SHORT = {"scheme": {"name": "paillier", "key_bits": 512}, "insecure": True}
PLAIN = {"scheme": "plain"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two files that share 360 of 400 ids in different orders, and their join."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    x = rng.normal(size=(400, 5))
    y = (x @ [1, -1, 0.5, 2, -1] + rng.logistic(size=400) > 0.5).astype(int)
    rows = pd.DataFrame(x * [1, 1e4, 1e-3, 5, 1] + [0, 1e6, 0, -9, 0], columns=[*"abcde"])
    rows = rows.assign(id=[f"é{i:03}" for i in range(400)], y=y)
    rows[["id", "y", "a", "b"]][:380].to_csv(folder / "guest.csv", index=False)
    rows[["c", "d", "e", "id"]][20:][::-1].to_csv(folder / "host.csv", index=False)
    rows[20:380].drop(columns="id").to_csv(folder / "joined.csv", index=False)
    return folder, rows[20:380]


def train(study, out, name, scheme, rounds=3, **task):
    files = {role: str(study[0] / f"{role}.csv") for role in ("guest", "host")}
    if name == "horizontal_logreg":
        files = {"path": str(study[0] / "joined.csv")}
    result = run(task={"name": name, **files, **task}, rounds=rounds, out=out, **scheme)
    return result, load_file(result.folder / "model.safetensors")


def split(study):
    x, y = study[1][[*"abcde"]].to_numpy(), study[1].y.to_numpy()
    test = held_out(len(y), 0.2, 0)
    x = (x - x[~test].mean(0)) / x[~test].std(0)
    return x[~test], y[~test], x[test], y[test]


@pytest.mark.parametrize(
    ("name", "task", "error"),
    [
        ("vertical_logreg", {"batch_size": 90}, 1e-6),
        ("secureboost", {"bins": 8, "depth": 3}, 0),
        ("horizontal_logreg", {}, 1e-9),
    ],
)
def test_an_encrypted_model_equals_its_clear_counterpart(study, tmp_path, name, task, error):
    secure, model = train(study, tmp_path / "secure", name, SHORT, **task)
    plain, expected = train(study, tmp_path / "plain", name, PLAIN, **task)
    assert model.keys() == expected.keys()
    for key in model:
        np.testing.assert_allclose(model[key], expected[key], rtol=error, atol=error)
    assert secure["metrics"]["auroc"] > 0.8
    losses = [r.history["train_metrics.loss"] for r in (secure, plain)]
    np.testing.assert_allclose(*losses, atol=1e-6)
    assert secure["operations"]
    assert not plain["operations"]
    assert [r["insecure"][0][:6] for r in (secure, plain)] == ["rule 9", "rule 4"]


def test_vertical_regression_reaches_the_optimum_of_its_taylor_loss(study, tmp_path):
    result, model = train(study, tmp_path, "vertical_logreg", PLAIN, rounds=15)
    x, y, test_x, test_y = split(study)
    ridge, exact = Ridge(alpha=4).fit(x, 4 * y - 2), LogisticRegression().fit(x, y)
    weights = np.r_[model["guest.weights"], model["host.weights"]]
    np.testing.assert_allclose(weights, np.insert(ridge.coef_, 2, ridge.intercept_), atol=1e-6)
    expected = roc_auc_score(test_y, exact.decision_function(test_x))
    assert result["metrics"]["auroc"] == pytest.approx(expected, abs=0.01)


def test_horizontal_regression_finds_scikit_learns_weights(study, tmp_path):
    _, model = train(study, tmp_path, "horizontal_logreg", PLAIN, rounds=8)
    exact = LogisticRegression(tol=1e-10).fit(*split(study)[:2])
    np.testing.assert_allclose(model["weights"], np.r_[exact.coef_[0], exact.intercept_], atol=1e-5)


def test_trees_equal_scikit_learns_where_both_have_a_bin_for_each_value(tmp_path):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.integers(0, 6, (600, 4)), columns=[*"abcd"]).rename_axis("id")
    y = ((rows.a - 2) * (rows.c - 3) + rows.d + 2 * rng.normal(size=600) > 2).astype(int)
    rows[["a", "b"]].assign(y=y).to_csv(tmp_path / "guest.csv")
    rows[["c", "d"]].to_csv(tmp_path / "host.csv")
    settings = {"depth": 3, "test_share": 0, "min_hessian": 1e-3}
    result, model = train([tmp_path], tmp_path / "run", "secureboost", PLAIN, **settings)
    theirs = HistGradientBoostingClassifier(
        max_iter=3, learning_rate=0.3, max_depth=3, l2_regularization=1, min_samples_leaf=1
    )
    chances = theirs.fit(rows, y).predict_proba(rows)[np.arange(600), y]
    assert result["metrics"]["loss"] == pytest.approx(-np.log(chances).mean(), abs=1e-6)
    assert {0, 1} < set(model["guest.owner"].ravel())


def test_a_tree_encrypts_a_row_once_and_sums_only_the_smaller_children(study, tmp_path):
    result, _ = train(study, tmp_path, "secureboost", SHORT, rounds=1, bins=4, depth=3)
    (row,), rows, columns = read_rounds(tmp_path), 288, 3
    assert row["operations"]["encrypting gradients"]["encrypt"]["count"] == rows
    summed = row["operations"]["aggregating gradients"]["histogram"]["count"]
    assert rows * columns < summed <= 2 * rows * columns
    intersecting = result["operations"]["computing intersection"]
    counts = {name: entry["count"] for name, entry in intersecting.items()}
    assert counts == {"blind": 380, "sign": 760, "unblind": 380}


def test_the_default_is_encrypted_and_its_folder_is_like_any_other(tmp_path):
    ours = run(task="psi", out=tmp_path / "psi")
    usual = run(task="digits", scheme="plain", rounds=1, clients=3, out=tmp_path / "digits")
    assert (ours["scheme"], ours["insecure"], ours["intersection"]) == ("rsa", [], 550)
    assert set(usual) <= set(ours)
    assert set(usual["seconds"]) <= set(ours["seconds"])
    assert set(read_rounds(usual.folder)[0]) <= set(read_rounds(ours.folder)[0])
    assert sorted(load_runs(tmp_path).task) == ["digits", "psi"]
    assert run(task="psi", out=tmp_path / "psi", resume=True) == ours


@pytest.mark.parametrize("scheme", [SHORT, PLAIN])
@pytest.mark.parametrize(
    ("guest", "host", "common"),
    [
        (
            ["007", "李", "a,b", "李", "Zoë", "x"],
            ["7", "a,b", "李", "Zoë", "Zoë"],
            ["Zoë", "a,b", "李"],
        ),
        (["a", "b"], ["c"], []),
        (["=1+1", "-7"], ["-7", "=1+1"], ["-7", "'=1+1"]),
    ],
)
def test_the_intersection_of_two_files_is_exact(tmp_path, scheme, guest, host, common):
    for role, names in (("guest", guest), ("host", host)):
        pd.DataFrame({"id": names, "n": 1}).to_csv(tmp_path / f"{role}.csv", index=False)
    result, _ = train([tmp_path], tmp_path / "run", "psi", scheme, rounds=1)
    with (result.folder / "intersection.csv").open(encoding="utf-8", newline="") as file:
        assert [name for (name,) in csv.reader(file)] == ["id", *common]


@pytest.mark.parametrize("name", ["vertical_logreg", "secureboost"])
def test_gaps_categories_dates_and_a_guest_with_only_labels_are_learnt_from(tmp_path, name):
    y = np.arange(80) % 2
    pd.DataFrame({"id": range(80), "y": np.where(y, "Yes", "no")}).to_csv(
        tmp_path / "guest.csv", index=False
    )
    host = {"id": range(80), "ward": np.where(y, "A", "B"), "day": "2024-01-31", "none": np.nan}
    pd.DataFrame(host | {"gappy": [1, 2, None, 4, 5] * 16}).to_csv(
        tmp_path / "host.csv", index=False
    )
    result, model = train([tmp_path], tmp_path / "run", name, SHORT, rounds=1)
    assert result["accuracy"] == 1
    assert "ward=a" in json.loads(model["host.names"].tobytes())["columns"]


@pytest.mark.parametrize(
    ("guest", "host", "message"),
    [
        ("id,y\n1,0\n2,1\n1,1\n", "id,a\n1,1\n", "rows 2 and 4 have the same 'id'"),
        ("id,y\n1,0\n,1\n", "id,a\n1,1\n", "row 3 has no 'id'"),
        ("id,y\n1,0\n2,1\n3,2\n", "id,a\n1,1\n", "a label needs two"),
        ("id,y\n1,0\n2,1\n", "key,a\nk,1\n", "Set task.id"),
        ("id,y\n1,0\n2,1\n", "id,y,a\n1,0,1\n", "the label's column"),
        ("id,y\n1,0\n2,1\n", "id,a\n3,1\n", "no id in common"),
        ("id,y\n1,0\n2,1\n", "id,a\n1,1\n", "both labels"),
        ("id,y\n1,0\n2,1\n", "id,a,b\n1,1,2\n2,2,3\n", "could solve its gradient"),
    ],
)
def test_files_that_cannot_be_joined_are_refused_by_cause(tmp_path, guest, host, message):
    (tmp_path / "guest.csv").write_text(guest)
    (tmp_path / "host.csv").write_text(host)
    with pytest.raises(ValueError, match=message):
        train([tmp_path], tmp_path / "run", "vertical_logreg", PLAIN)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task=psi scheme=ckks", "paillier or scheme=plain"),
        ("task=psi scheme=paillier scheme.key_bits=1024", "insecure=true"),
        ("task=secureboost dropout=0.1", "dropout does not apply"),
        ("task=secureboost task.depth=0 task.bins=1", "(?s)task.depth.*task.bins"),
        ("task=vertical_logreg task.guest=a.csv", "needs both"),
        ("task=horizontal_logreg clients=2", "min_clients"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_made(tmp_path, overrides, message):
    with pytest.raises(ValueError, match=message):
        run(*overrides.split(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
