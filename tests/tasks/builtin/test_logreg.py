import numpy as np
import pytest
import safetensors.numpy
from sklearn.linear_model import LogisticRegression

from blindsum.sim import run
from blindsum.tasks.builtin.logreg import build
from blindsum.tasks.interface.task import Federation

pytestmark = pytest.mark.usefixtures("no_curves")
TASK = {"rows": 9001, "features": 12, "penalty": 20.0}


@pytest.mark.parametrize(
    "scheme", ["plain", "flashe", "falkor", {"name": "falkor", "open_sum": True}], ids=str
)
def test_six_rounds_find_the_weights_of_scikit_learn(scheme, tmp_path):
    task = build(Federation(4, 0, {"name": "iid"}, "cpu"), **TASK)
    chunks = [chunk for client in range(4) for chunk in task.rows(client)]
    inputs, labels = map(np.concatenate, zip(*chunks, strict=True))
    assert len(labels) == TASK["rows"]
    model = LogisticRegression(C=1 / TASK["penalty"], solver="newton-cholesky", tol=1e-10)
    model.fit(inputs[:, :-1].astype(float), labels)
    result = run(task={"name": "logreg", **TASK}, scheme=scheme, clients=4, rounds=6, out=tmp_path)
    saved = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    np.testing.assert_allclose(
        saved["weights"], np.append(model.coef_, model.intercept_), atol=1e-5
    )
    assert result["parameters"] == 13
    assert result.config["optimizer"]["name"] == "newton"


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["task=logreg", "optimizer=fedadam"], "optimizer=newton"),
        (["task=digits", "optimizer=newton"], "Hessian"),
        (["task=logreg", "task.rows=5"], r"task\.rows"),
        (["task=logreg", "task.penalty=-1"], r"task\.penalty"),
        (["task=logreg", "partition=dirichlet"], "partition=iid"),
    ],
)
def test_what_cannot_work_is_refused_by_name(overrides, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        run(*overrides, out=tmp_path)
