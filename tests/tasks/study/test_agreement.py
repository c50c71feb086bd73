"""What sites that see only their own files agree on, refuse, and publish about their rows."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blindsum.tasks import DataError
from blindsum.tasks.study import NameTable, describe_cohort
from blindsum.tasks.tabular.spellings import alike
from study_tables import agreed, fitted, patients, uneven, write


@given(st.lists(st.sets(st.text(max_size=80), max_size=150), min_size=1, max_size=4))
def test_a_sum_of_name_tables_holds_the_union_with_its_counts(sites):
    def total(table):
        return sum(table.encode({(text,): (len(text), 1) for text in own}) for own in sites)

    table = NameTable(cells=1)
    while (found := table.decode(total(table))) is None:
        table = table.larger(total(table), len(sites))
    holders = Counter(text for own in sites for text in own)
    assert found == {(text,): (n, n * len(text), n) for text, n in holders.items()}


def changed(tmp_path, column, change):
    *others, last = uneven(patients())
    last[column] = (
        last[column].replace(change) if isinstance(change, dict) else change(last[column])
    )
    return write(tmp_path / "changed", [*others, last])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return fitted(write(tmp_path_factory.mktemp("clean"), uneven(patients())))


@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        ("y", {"Yes": "Yes.", "No": "No."}, "'task.spellings={y:{no.:no,yes.:yes}}'"),
        ("y", {"Yes": "1", "No": "0"}, "'task.spellings={y:{0:no,1:yes}}'"),
        ("y", {"Yes": "ja", "No": "nein"}, "['ja', 'nein'] and others ['no', 'yes']"),
        ("sex", {"Male": "M", "Female": "F"}, "'task.spellings={sex:{f:female,m:male}}'"),
        ("sex", {"Male": 1, "Female": 2}, "text at 3 site(s) and numbers at 1"),
        ("ward", {"Süd": "Sud"}, "spellings: {'ward': {'sud': 'süd'}} in the task's YAML"),
    ],
)
def test_another_sites_spelling_stops_the_study_until_a_map_settles_it(
    tmp_path, clean, column, change, cause
):
    folder = changed(tmp_path, column, change)
    with pytest.raises(DataError, match=re.escape(cause)):
        agreed(folder)
    found = fitted(folder, spellings={column: {new: old for old, new in change.items()}})
    pd.testing.assert_frame_equal(found.coefficients, clean.coefficients)


@pytest.mark.parametrize(("typed", "cause"), [("y", "'y' and 'yes'"), ("yse", "'yse' have fewer")])
def test_one_mistyped_label_is_no_class_unless_it_is_listed(tmp_path, typed, cause):
    folder = changed(tmp_path, "y", lambda y: y.mask(y.index == y.index[3], typed))
    with pytest.raises(DataError, match=cause):
        agreed(folder)
    with pytest.raises(DataError, match=f"d.csv: row 5, column 'y': '{typed}' is not among"):
        agreed(folder, classes=["no", "yes"])
    assert list(agreed(folder, classes=["yes", typed, "no"])[0].classes) == ["yes", typed, "no"]


@pytest.mark.parametrize(
    "texts",
    [
        ["a+", "a-", "ab+", "o-"],
        ["a", "ab", "b", "aaa"],
        ["<=50k", ">50k"],
        ["1.5", "15", "-1", "1", "1-2", "12"],
        ["no", "normal", "no internet service", "yes"],
        ["0", "1", "2", "no"],
    ],
)
def test_categories_that_only_look_alike_pass(texts):
    assert not list(alike(dict.fromkeys(texts, 3), 4))


def test_a_text_that_is_mapped_to_itself_is_meant(tmp_path):
    folder = changed(tmp_path, "sex", {"Male": "M"})
    assert "m" in agreed(folder, spellings={"sex": {"m": "m"}})[0].categories["sex"]


def test_rows_without_a_label_are_left_out_and_counted(tmp_path, caplog):
    agreement, _ = agreed(changed(tmp_path, "y", lambda y: y.mask(y.index % 8 == 0)))
    assert (agreement.rows.rows, agreement.unlabelled) == (237, 3)
    assert "d.csv: 3 row(s) have no 'y', and are left out. The first is row 2." in caplog.text


@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        ("ward", lambda x: [f"Ann {n}b" for n in x.index], "d.csv: Column 'ward' has 24 different"),
        ("dose", lambda x: x.astype(str) + "%", "in % and plain numbers at different sites"),
    ],
)
def test_names_of_people_and_percentages_beside_shares_are_refused(tmp_path, column, change, cause):
    with pytest.raises(DataError, match=cause):
        agreed(changed(tmp_path, column, change))


def test_a_column_that_one_site_lacks_is_named(tmp_path):
    *others, last = uneven(patients())
    with pytest.raises(DataError, match=r"'gender' is at 1 of the 4 sites.*\n.*'sex' is at 3 of"):
        agreed(write(tmp_path, [*others, last.rename(columns={"sex": "gender"})]))


def test_a_site_that_has_only_none_learns_that_it_is_a_category(tmp_path):
    agreement, _ = agreed(changed(tmp_path, "ward", lambda x: "none"))
    assert agreement.categories["ward"]["none"].rows == 24


def test_no_group_is_on_both_sides_at_any_site(tmp_path):
    frame = patients().assign(patient=np.arange(240) % 40, code=np.arange(240) % 40)
    agreement, _ = agreed(
        write(tmp_path, uneven(frame)), group="patient", categorical="code", test_share=0.3
    )
    assert {count.training for count in agreement.categories["code"].values()} == {0, 6}


def test_the_cohort_is_that_of_the_pooled_rows_and_shows_no_small_count(tmp_path):
    frame = patients().assign(flag=0.0, seen=pd.date_range("2024-01-01", periods=240))
    frame.loc[[5, 200], "ward"], frame.loc[7, "flag"], frame.loc[9, "dose"] = "Secret", 1, np.nan
    agreement, total = agreed(write(tmp_path, uneven(frame)), test_share=0.2)
    cohort = describe_cohort(agreement, total)
    assert "secret" not in cohort.to_csv() + str(agreement.inputs.encoding)
    assert cohort["rows"].min() >= 5
    own = dict(list(cohort.groupby("column")))
    assert own["flag"]["mean"].isna().all()  # It would be 1 / 240.
    assert own["seen"]["value"].iloc[0] == "mean 2024-04-29"
    assert own["sex"]["rows"].tolist() == frame["sex"].value_counts().sort_index().tolist()
    for name in ("ward", "dose"):
        assert own[name]["withheld"].sum() == 2
        assert 240 - own[name]["rows"].sum() >= 5
    dose = frame["dose"]
    assert own["dose"][["mean", "deviation"]].iloc[0].tolist() == pytest.approx(
        [dose.mean(), dose.std()]
    )
    bins = own["dose"].dropna(subset="rows").query("value.str.contains('to under')")
    assert len(bins) > 2
    for value, rows in zip(bins["value"], bins["rows"], strict=True):
        assert dose.between(*map(float, value.split(" to under ")), "left").sum() == rows
