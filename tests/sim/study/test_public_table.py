"""`task.public`: a table's inputs are encoded with nothing of the sites' own rows."""

import json

import numpy as np
import pytest
import safetensors.numpy

from blindsum.sim import run
from blindsum.sim.config import Plan, compose
from blindsum.sim.runners.study import choose_solver
from blindsum.tasks import predict
from study_tables import patients, uneven, write

PUBLIC = "Dose,Ward,Sex,Y\n40,Nord,Male,No\n60,Süd,Female,Yes\n,Ost,Male,No\n"


def settings(tmp_path, frame=None, public=PUBLIC, **task):
    (tmp_path / "public.csv").write_text(public, "utf-8")
    folder = write(tmp_path / "sites", uneven(patients() if frame is None else frame))
    paths = {"path": folder, "public": tmp_path / "public.csv"}
    return {"task": {"name": "csv", "label": "y", **paths, **task}}


def planned(given):
    config = compose(["privacy=row"], given)
    assert choose_solver(config) == "sgd"
    return Plan.of(config)


def test_a_private_run_learns_and_its_model_holds_only_the_public_encoding(tmp_path):
    given, frame = settings(tmp_path, patients(2000), lr=1, batch_size=200), patients(2000)
    result = run("privacy=row", "privacy.sampling=0.5", rounds=8, out=tmp_path / "out", **given)
    assert 7.9 < result["privacy"]["epsilon"] <= 8
    stored = safetensors.numpy.load_file(tmp_path / "out/model.safetensors")["encoding"]
    assert json.loads(stored.tobytes()) == {
        "scales": {"dose": [50, 10]},
        "flagged": ["dose"],
        "categories": {"sex": ["female", "male"], "ward": ["nord", "ost", "süd"]},
        "classes": ["no", "yes"],
        "class_names": ["No", "Yes"],
        "units": {"dose": ""},
        "spellings": {},
        "warning": "",
    }
    assert (predict(tmp_path / "out", frame)["prediction"] == frame["y"]).mean() > 0.62


def test_an_odd_row_changes_no_other_rows_inputs_and_nothing_is_summed(tmp_path, caplog):
    usual, frame = planned(settings(tmp_path)).task(), patients()
    frame.loc[7, ["dose", "ward"]] = [9000, "Isolation"]
    plan = planned(settings(tmp_path, frame))
    odd = plan.task()
    differs = (usual._train.inputs != odd._train.inputs).any(dim=1).numpy()
    assert (np.flatnonzero(differs).tolist(), plan.spent) == ([7], [])
    assert "a.csv: Column 'ward' has unseen categories in 1 row(s), first in row 9" in caplog.text
    assert "over 20 deviations from public.csv's mean" in caplog.text


def test_the_public_table_needs_no_group_and_may_have_more_columns_and_be_saved_another_way(
    tmp_path,
):
    frame = patients().assign(patient=np.arange(240) // 2)
    public = "\ufeffy;sex;ward;dose;note\r\nNo;Male;Nord;40,5;\r\nYes;Female;Süd;59,5;x\r\n"
    task = planned(settings(tmp_path, frame, public, group="patient")).task()
    assert task.encoding.scales == {"dose": (50, 9.5)}


@pytest.mark.parametrize(
    ("public", "message"),
    [
        (PUBLIC.replace("Yes", "No"), r"a\.csv: row \d+ has the class 'yes', which .* lacks"),
        (PUBLIC.replace("Dose", "Dosis"), "'dose' is in a.csv.* and not in public.csv"),
        (PUBLIC.replace("40", "low").replace("60", "high"), "'dose' holds text in public.csv"),
        (PUBLIC.replace("40", "").replace("60", ""), "column 'dose' is empty"),
        (PUBLIC.replace("40", "1e19"), "beyond 1e18"),
        ("Dose,Ward,Sex,Y\n40,Nord,Male,\n", "no rows with a label"),
    ],
)
def test_a_public_table_that_does_not_fit_is_refused_with_the_cause(tmp_path, public, message):
    with pytest.raises(ValueError, match=message):
        planned(settings(tmp_path, public=public))


def test_two_spellings_in_the_public_table_are_named(tmp_path, caplog):
    planned(settings(tmp_path, public=f"{PUBLIC}45,Nord.,Male,No\n"))
    assert "'ward' has 'nord.' and 'nord', which count as two" in caplog.text


def test_a_sites_own_file_is_not_public(tmp_path):
    given = settings(tmp_path)
    given["task"]["public"] = tmp_path / "sites/../sites/b.csv"
    with pytest.raises(ValueError, match="a site's own file"):
        planned(given)


def test_a_run_does_not_resume_with_another_public_table(tmp_path):
    run(rounds=1, out=tmp_path / "out", **settings(tmp_path))
    other = settings(tmp_path, public=PUBLIC.replace("60", "61"))
    with pytest.raises(ValueError, match="data"):
        run(rounds=2, resume=True, out=tmp_path / "out", **other)
