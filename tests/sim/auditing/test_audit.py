import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from blindsum.sim import audit, report
from blindsum.sim.auditing import scores
from blindsum.sim.cli.main import main
from blindsum.tasks import TorchTask

pytestmark = pytest.mark.usefixtures("no_curves")
IMAGES = torch.rand(700, 1, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(700) % 10


def task(model=None, rows=60):
    def mlp():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))

    return TorchTask(model or mlp, (IMAGES[:rows], LABELS[:rows]), (IMAGES[200:], LABELS[200:]))


def audited(out, *overrides, **settings):
    settings = {"task": task(), "clients": 5, "rounds": 1, "inversion_steps": 0} | settings
    result = audit(*overrides, out=out, **settings)
    return result, {(x["scheme"], x["view"], x["method"]): x["recovered"] for x in result}


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return audited(tmp_path_factory.mktemp("audit"), "task.batch_size=4")


def test_a_clear_update_gives_away_its_rows_and_labels(usual):
    assert usual[1]["plain", "server", "dense_layer"] == 1
    assert usual[1]["plain", "server", "label_counts"] == 1
    assert all(x["floor"] == 0 for x in usual[0] if x["method"] == "dense_layer")


def test_flashe_hides_all_from_the_server_and_nothing_once_a_client_joins_it(usual):
    result, found = usual
    alone = [x for x in result if (x["scheme"], x["view"]) == ("flashe", "server")]
    assert {(x["opens"], x["recovered"]) for x in alone} == {("nothing", 0)}
    assert ("flashe", "server", "membership") not in found
    assert found["flashe", "server+client", "dense_layer"] == 1


def test_a_committee_shows_a_sum_until_its_threshold(usual):
    opens = {x["view"]: x["opens"] for x in usual[0] if x["scheme"] == "committee"}
    assert list(opens.values()) == ["a sum of 5", "a sum of 4", "a sum of 2", "the update"]
    assert usual[1]["committee", "server+client", "dense_layer"] < 1
    assert usual[1]["committee", "server+4 members", "dense_layer"] == 1


def test_imprint_reads_rows_from_a_sum_unless_it_has_noise(usual, tmp_path):
    assert usual[1]["committee", "server", "imprint"] > 0.7
    assert {x["method"] for x in usual[0] if x["outside_threat_model"]} == {"imprint"}
    _, found = audited(tmp_path, schemes=["quantized"], privacy="client")
    assert found["quantized", "server", "imprint"] == 0


def test_the_report_has_the_audits_table_picture_and_warnings(usual):
    folder = usual[0].folder
    assert json.loads((folder / "audit.json").read_text()) == usual[0]
    page = report(folder).read_text()
    for text in ("server+client", "image/png", "proves nothing", "holds training data"):
        assert text in page


def test_a_damaged_or_existing_audit_is_named(usual, tmp_path):
    shutil.copytree(usual[0].folder, tmp_path, dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"audit\.json exists"):
        audited(tmp_path, schemes=["falkor"])
    (tmp_path / "audit.json").write_text('[{"scheme": 1}]')
    with pytest.raises(ValueError, match=r"audit\.json is damaged"):
        report(tmp_path)


def test_inversion_works_where_no_dense_layer_reads_the_input(tmp_path):
    def cnn():
        return nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.Tanh(), nn.Flatten(), nn.Linear(512, 10)
        )

    settings = {"task": task(cnn), "schemes": ["plain"], "inversion_steps": 80}
    _, found = audited(tmp_path, "task.batch_size=1", **settings)
    assert found["plain", "server", "inversion"] == 1
    assert {method for *_, method in found} == {"inversion", "label_counts", "membership"}


def test_a_model_that_has_memorised_its_rows_shows_who_was_in(usual, tmp_path):
    settings = {"task": task(rows=30), "clients": 3, "rounds": 3, "schemes": ["plain"]}
    _, found = audited(tmp_path, "task.steps=30", "task.lr=0.3", **settings)
    assert found["plain", "server", "membership"] > 0.6 > usual[1]["plain", "server", "membership"]


def test_the_command_audits_a_tables_rows(tmp_path, capsys):
    table = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (150, 20))).add_prefix("x")
    table.assign(ill=np.where(table.x0 > 50, "yes", "no")).to_csv(tmp_path / "t.csv", index=False)
    settings = "task=csv task.label=ill task.batch_size=1 clients=3 rounds=1 inversion_steps=2"
    paths = [f"task.path={tmp_path / 't.csv'}", f"out={tmp_path / 'out'}"]
    assert main(["audit", "schemes=[quantized]", *settings.split(), *paths]) == 0
    first = json.loads((tmp_path / "out/audit.json").read_text())[0]
    assert (first["method"], first["recovered"], first["floor"]) == ("dense_layer", 1, 0)
    assert "unrelated data" in capsys.readouterr().out


def test_a_guess_counts_up_to_its_contrast_and_brightness_and_a_blend_does_not():
    guesses = torch.stack([3 - 2 * IMAGES[0], (IMAGES[1] + IMAGES[2]) / 2, 0 * IMAGES[0]])
    assert scores.match(IMAGES[:2], guesses, IMAGES[200:]).recovered.tolist() == [True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("task=logreg task.rows=100 task.features=2 schemes=[plain]", "torch model"),
        ("task=psi", "cross-silo"),
        ("inversion_steps=-1", "whole number"),
        ("scheme=flashe", "list of schemes"),
    ],
)
def test_what_cannot_be_audited_is_refused(arguments, message, tmp_path, capsys):
    assert main(["audit", *arguments.split(), f"out={tmp_path / 'out'}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
