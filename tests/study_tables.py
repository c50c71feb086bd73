"""Tables for a study's tests, and a study on them with clear sums."""

import itertools
from functools import partial

import numpy as np
import pandas as pd

from blindsum.tasks.study import Site, Study, agree, analyse, clear_total
from blindsum.tasks.tabular import Columns, SiteFile

SETTINGS = {
    **dict.fromkeys(("site", "group", "ignore", "categorical", "columns", "classes", "spellings")),
    **{"label": "y", "decimal": None, "encoding": "cp1252"},
}


def patients(rows=240):
    rng = np.random.default_rng(0)
    dose, ward = rng.normal(50, 9, rows).round(2), rng.choice(["Süd", "Nord", "Nord", "Ost"], rows)
    risk = (dose - 50) / 9 + (ward == "Süd") + rng.logistic(size=rows)
    sex, y = rng.choice(["Male", "Female"], rows), np.where(risk > 0, "Yes", "No")
    return pd.DataFrame({"dose": dose, "ward": ward, "sex": sex, "y": y})


def uneven(frame):
    cuts = [0, *(round(len(frame) * share) for share in (0.5, 0.75, 0.9)), len(frame)]
    return [frame[start:end].copy() for start, end in itertools.pairwise(cuts)]


def write(folder, frames, **style):
    folder.mkdir(exist_ok=True)
    for name, frame in zip("abcdef", frames, strict=False):
        frame.to_csv(folder / f"{name}.csv", index=False, **style)
    return folder


def agreed(folder, model="auto", penalty=None, test_share=0.0, min_cell=5, rounds=200, **columns):
    files = sorted(folder.glob("*.csv"))
    columns = Columns.of(SETTINGS | columns)
    study = Study(columns, len(files), model, penalty, test_share, min_cell, 0, rounds)
    sites = [Site(study, file.name, SiteFile(file).rows) for file in files]
    total = partial(clear_total, sites)
    return agree(study, total), total


def fitted(folder, **settings):
    agreement, total = agreed(folder, **settings)
    agreement.check_inputs()
    return analyse(agreement, total)
