"""A study's fit beside scikit-learn's and statsmodels' on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.discrete.discrete_model as discrete
from safetensors.numpy import save_file
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from statsmodels.regression.linear_model import OLS

from blindsum.tasks import predict
from blindsum.tasks.study import analysis
from study_tables import fitted, patients, uneven, write


def table(name, columns=None):
    data = getattr(datasets, f"load_{name}")(as_frame=True)
    inputs = data.data.iloc[:, :columns]
    return inputs[sorted(inputs)].assign(y=data.target)


def chances(found, frame, folder):
    save_file(found.arrays, folder / "model.safetensors")
    return predict(folder, frame).filter(like="probability").to_numpy()


@pytest.mark.parametrize(
    ("name", "columns", "peer"),
    [
        ("diabetes", None, OLS),
        ("breast_cancer", 10, discrete.Logit),
        ("wine", 4, discrete.MNLogit),
        ("iris", 1, discrete.MNLogit),
    ],
)
def test_coefficients_errors_and_intervals_are_statsmodels(tmp_path, name, columns, peer):
    frame = table(name, columns)  # With all their columns, these classes are separable.
    ours = fitted(write(tmp_path, uneven(frame)), penalty=0).coefficients
    inputs = np.c_[np.ones(len(frame)), frame.drop(columns="y")]
    theirs = peer(frame["y"].to_numpy(), inputs).fit(**{} if peer is OLS else {"disp": False})
    for column, values in {
        "coefficient": theirs.params.T,
        "standard_error": theirs.bse.T,
        "low": theirs.conf_int()[..., 0],
        "high": theirs.conf_int()[..., 1],
    }.items():
        assert ours[column].tolist() == pytest.approx(values.ravel(), rel=1e-4), column
    assert ours["p_value"].tolist() == pytest.approx(theirs.pvalues.T.ravel(), rel=1e-3, abs=1e-9)


def test_categories_gaps_and_a_repeated_column_are_coded_as_statisticians_do(tmp_path):
    frame = patients().drop(columns="sex")
    frame.loc[::9, "dose"], frame.loc[::11, "ward"] = np.nan, None
    frame["twice"] = 2 * frame["dose"]
    ours = fitted(write(tmp_path, uneven(frame)), penalty=0).coefficients
    dose, ward = frame["dose"], frame["ward"]
    inputs = [dose.fillna(dose.mean()), dose.isna(), ward.isna(), ward == "Ost", ward == "Süd"]
    theirs = discrete.Logit(frame["y"] == "Yes", np.c_[np.ones(240), *inputs]).fit(disp=False)
    assert ours[ours["column"] == "twice"]["coefficient"].isna().all()
    ours = ours.dropna(subset="coefficient")
    assert ours["value"].tolist() == ["", "", "(missing)", "(missing)", "ost", "süd"]
    assert ours["coefficient"].tolist() == pytest.approx(theirs.params.tolist(), rel=1e-6)
    assert ours["standard_error"].tolist() == pytest.approx(theirs.bse.tolist(), rel=1e-4)


@pytest.mark.parametrize(("classes", "most"), [(2, 10**6), (3, 10**6), (3, 0)])
def test_the_penalty_is_scikit_learns_with_a_hessian_or_without(
    tmp_path, monkeypatch, classes, most
):
    monkeypatch.setattr(analysis, "_MOST_HESSIAN", most)
    frame = patients()
    frame.loc[::4, "y"] = "Maybe" if classes == 3 else "No"
    found = fitted(write(tmp_path, uneven(frame)), penalty=4)
    inputs = pd.get_dummies(frame.drop(columns="y"), dtype=float)
    inputs["dose"] = (inputs["dose"] - inputs["dose"].mean()) / inputs["dose"].std(ddof=0)
    theirs = LogisticRegression(C=1 / 4, tol=1e-10, max_iter=999).fit(inputs, frame["y"])
    assert found.converged
    assert chances(found, frame, tmp_path) == pytest.approx(theirs.predict_proba(inputs), abs=1e-4)
    assert found.coefficients["standard_error"].notna().all() == bool(most)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"penalty": 0}, "separate some classes"), ({"rounds": 2}, "in 2 round")],
)
def test_a_fit_that_has_not_converged_says_so_and_gives_no_errors(
    tmp_path, caplog, settings, cause
):
    frame = table("iris")
    found = fitted(write(tmp_path, uneven(frame)), **settings)
    assert not found.converged
    assert "NOT converged" in found.verdict and cause in found.verdict
    assert found.coefficients["standard_error"].isna().all()
    chances(found, frame, tmp_path)
    assert found.verdict in caplog.text


def test_a_large_mean_and_a_tiny_scale_cost_no_digits(tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.integers(640, size=200) / 64, rng.normal(size=200)
    frame = pd.DataFrame({"a": 1e12 + a, "b": 1e-12 * b, "y": 3 * a - b + rng.normal(size=200)})
    ours = fitted(write(tmp_path, uneven(frame))).coefficients["coefficient"]
    theirs = OLS(frame["y"].to_numpy(), np.c_[np.ones(200), a, b]).fit().params
    assert ours[1:].tolist() == pytest.approx(theirs[1:] * [1, 1e12], rel=1e-7)
