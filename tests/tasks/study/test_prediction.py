import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from blindsum.sim.cli.main import main
from blindsum.tasks import predict
from study_tables import fitted, patients, uneven, write

NEW = """Id,Dose,Note,Ward,Sex
007,61.5,=1+1,SÜD,M
008,-3.25,"a, b",West,Female
009,,@home,Nord,male
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("model"), uneven(patients()))
    found = fitted(folder, spellings={"sex": {"m": "male"}})
    save_file(found.arrays, folder / "model.safetensors")
    return folder, found.coefficients.set_index(["column", "value"])["coefficient"]


def predicted(model, folder, text, *options):
    (folder / "new.csv").write_text(text, "utf-8")
    out = folder / "out.csv"
    return main(["predict", str(model[0]), str(folder / "new.csv"), f"out={out}", *options]), out


def test_predictions_follow_the_printed_coefficients_and_keep_the_rows(model, tmp_path, capsys):
    status, out = predicted(model, tmp_path, NEW)
    head, *rows = csv.reader(out.read_text("utf-8").splitlines())
    assert status == 0
    assert head[:6] == ["Id", "Dose", "Note", "Ward", "Sex", "prediction"]
    assert head[6:] == ["probability_No", "probability_Yes"]
    assert rows[0][:6] == ["007", "61.5", "'=1+1", "SÜD", "M", "Yes"]
    assert rows[1][:6] == ["008", "-3.25", "a, b", "West", "Female", "No"]
    assert rows[2][:3] == ["009", "", "'@home"]
    terms = model[1]
    odds = terms["(intercept)", ""] + 61.5 * terms["dose", ""] + terms["ward", "süd"]
    odds += terms.get(("sex", "male"), 0)
    assert float(rows[0][7]) == pytest.approx(1 / (1 + np.exp(-odds)), rel=1e-12)
    said = capsys.readouterr().err
    assert "'ward' has unseen categories in 1 row(s), first in row 3: 'west' (1)" in said
    assert "'dose' is empty in 1 row(s), first in row 4" in said


def test_a_german_file_gets_the_same_predictions_in_its_own_style(model, tmp_path):
    wanted = pd.read_csv(predicted(model, tmp_path, NEW)[1]).drop(columns="Note")
    _, out = predicted(model, tmp_path, NEW.replace(",", ";").replace(".", ","))
    found = pd.read_csv(out, sep=";", decimal=",").drop(columns="Note")
    pd.testing.assert_frame_equal(found, wanted)


def test_a_frame_comes_back_with_its_index_and_values(model):
    frame = patients(9).set_axis(list("aabbccdde"))
    found = predict(model[0], frame)
    pd.testing.assert_frame_equal(found[frame.columns], frame)
    assert found["prediction"].eq("Yes").tolist() == (found["probability_Yes"] > 0.5).tolist()
    assert len(predict(model[0], frame[:0])) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (NEW.replace("Dose", "Doses"), "needs a column 'dose'. Did you mean 'doses'?"),
        (NEW.replace("Note", "Prediction"), "a column 'prediction' already"),
        ("dose,ward,sex\nhigh,Ost,M\n", "row 2, column 'dose': 'high' is not a number"),
        ("dose,ward,sex\n50%,Ost,M\n", "'dose' is in %, and the model's was in plain numbers"),
        ("dose,ward,sex\n2024-01-31,Ost,M\n", "'dose' is in dates"),
        ("dose;ward;sex\n1,234;Ost;M\n", "decimal mark or a thousands mark"),
        ("61.5,Ost,M\n50.1,Ost,M\n", "seems to have no header"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_nothing_is_written(
    model, tmp_path, capsys, text, cause
):
    status, out = predicted(model, tmp_path, text)
    assert (status, out.exists()) == (2, False)
    assert cause in capsys.readouterr().err


def test_a_damaged_model_is_refused(model, tmp_path):
    (tmp_path / "model.safetensors").write_bytes((model[0] / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(ValueError, match="is damaged"):
        predict(tmp_path, patients(3))


def test_a_folder_that_also_holds_a_later_study_says_so(model, tmp_path):
    for folder in (tmp_path, tmp_path / "run-7"):
        folder.mkdir(exist_ok=True)
        shutil.copy(model[0] / "model.safetensors", folder)
    assert str(tmp_path / "run-7") in predict(tmp_path, patients(9)).attrs["warnings"][0]
    assert "first study" not in str(predict(tmp_path / "run-7", patients(9)).attrs["warnings"])
