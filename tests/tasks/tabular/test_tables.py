import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blindsum.tasks import DataError, read_table
from blindsum.tasks.tabular import mistyped
from blindsum.tasks.tabular import read as tabular_read

CLEAN = """id,town,weight,cost,seen
007,Zürich,72.5,1234.5,2024-01-13
008,Genève,,12000.25,2024-02-01
009,Zürich,80.125,-99,2024-03-25
"""
WANTED = {
    "id": ["007", "008", "009"],
    "town": ["Zürich", "Genève", "Zürich"],
    "weight": [72.5, np.nan, 80.125],
    "cost": [1234.5, 12000.25, -99.0],
    "seen": pd.to_datetime(["2024-01-13", "2024-02-01", "2024-03-25"]),
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEAD, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").replace("ü", "u\u0308"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("12000", "12.000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "titles": "Admissions,,,,\nExported:,today\n,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n \n"),
    "capitals and spaces": HEAD.upper().replace(",", " , ") + "\n" + BODY.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "total": CLEAN + "Total,,152.625,13135.75,\n",
    "footnote": CLEAN + "\nSource: the ward's own records\n",
    "repeated header": CLEAN.replace("009", HEAD + "\n009"),
    "missing words": CLEAN.replace(",,", ",#DIV/0!,"),
    "dash": CLEAN.replace(",,", ",\u2013,"),
    "accountants": CLEAN.replace("-99", "(99)"),
    "units": CLEAN.replace("72.5", "72.5 kg").replace("80.125", "80.125kg"),
    "row numbers": pd.DataFrame(WANTED).to_csv(),
    "day first": pd.DataFrame(WANTED).to_csv(index=False, date_format="%d/%m/%Y"),
    "parquet": pd.DataFrame(WANTED, index=[5, 1, 3]).to_parquet(),
}


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, **options)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    frame = read(tmp_path, VARIANTS[name], text=["ID"]).reset_index(drop=True)
    pd.testing.assert_frame_equal(frame, pd.DataFrame(WANTED), check_dtype=False, check_exact=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("72.5", "about 72"), "row 2, column 'weight': 'about 72' is not a number"),
        (CLEAN.replace("72.5", "1e999"), "row 2, column 'weight'.* is infinite"),
        ("a;b\n1;5\n2;1.234\n", "row 3, column 'b'.* decimal mark or a thousands"),
        ("a;b\n1;0,5\n2;1.25\n", "column 'b'.* is not a number like"),
        ("a,b\n1,01/01/2024\n2,01/02/2024\n", "row 3, column 'b'.* day or the month"),
        (CLEAN.replace("-99", "-99,5"), "row 4 has 6 cells"),
        (CLEAN[:-12], "row 4 has 4 cells"),
        (CLEAN.replace("Genève", '"Genève'), "row 3 opens a quote"),
        (CLEAN.replace("cost", "Weight"), "two columns are named 'weight'"),
        ("1,2\n3,4\n", "row 1 holds numbers"),
        ("", "empty"),
        (b"PK\x03\x04", "Save the table as CSV"),
        (b"PAR1 and nothing", "damaged Parquet"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
    ],
    ids=range(14),
)
def test_an_unclear_table_is_refused_by_file_row_and_column(tmp_path, content, message):
    with pytest.raises(DataError, match=rf"table\.csv: .*{message}"):
        read(tmp_path, content)


def test_another_column_or_the_option_settles_the_decimal_mark(tmp_path):
    assert read(tmp_path, "a;b\n0,5;1.234\n")["b"].tolist() == [1234]
    assert read(tmp_path, "a;b\n0.5;1.234\n")["b"].tolist() == [1.234]
    assert read(tmp_path, "a;b\n5;1,234\n", decimal=",")["b"].tolist() == [1.234]


def test_categories_that_look_like_something_else_stay(tmp_path):
    frame = read(tmp_path, "knee,dose,stage\ntotal,none,1a\npartial,low,2b\ntotal,none,1a\n")
    assert frame.iloc[2].tolist() == ["total", "none", "1a"]


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.levelname == "WARNING"]


def test_a_last_row_named_total_is_not_left_out_without_a_warning(tmp_path, caplog):
    assert len(read(tmp_path, "knee,age\npartial,61\nnone,58\ntotal,70\n")) == 2
    assert "table.csv: row 4 looks like a total" in warnings(caplog)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [0, 30_000])
@pytest.mark.parametrize("word", ["Århus", "é", "£x", "€", "café"])
def test_one_accent_is_read_rightly_and_only_utf_8_passes_in_silence(
    tmp_path, caplog, encoding, rows, word
):
    content = "BMI,town\n" + "21,Bern\n" * rows + f"22,{word}"
    assert read(tmp_path, content.encode(encoding))["town"].iloc[-1] == word
    said = [f"table.csv is not UTF-8, and is read as {encoding}." in w for w in warnings(caplog)]
    assert said == [True] * (not encoding.startswith("utf-8"))


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Москва", "cp1251"), ("Łódź", "cp1250"), ("東京", "shift_jis"), ("Bern", "utf-16-le")],
)
def test_the_option_decides_for_each_file_that_is_not_unicode(tmp_path, word, encoding):
    for saved in (encoding, "utf-8"):
        frame = read(tmp_path, f"n,town\n1,{word}\n".encode(saved), encoding=encoding)
        assert frame["town"].tolist() == [word]


def test_a_wrong_code_page_shows_in_the_warning(tmp_path, caplog):
    read(tmp_path, "n,ill\n1,да\n".encode("cp1251"))
    assert "read as cp1252. It then holds à ä. If those are wrong" in warnings(caplog)[0]


def test_a_stray_byte_in_utf_8_is_reported_and_can_be_found(tmp_path, caplog):
    content = "n,town\n1,Köln\n".encode() + "2,Genève\n".encode("cp1252")
    read(tmp_path, content)
    assert "read as cp1252. It then holds ¶ Ã è." in warnings(caplog)[0]
    with pytest.raises(DataError, match="line 3 is not text in utf-8"):
        read(tmp_path, content, encoding="utf-8")
    with pytest.raises(DataError, match="'klingon' is no encoding"):
        read(tmp_path, content, encoding="klingon")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_CELLS"])
def test_input_over_the_limit_is_refused(tmp_path, monkeypatch, pack, limit):
    monkeypatch.setattr(tabular_read, limit, 1000)
    with pytest.raises(DataError, match="a table may hold"):
        read(tmp_path, pack(b"a,b\n" + b"1,2\n" * 2000))


def test_parquet_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tabular_read, "MOST_CELLS", 1000)
    with pytest.raises(DataError, match="a table may hold"):
        read(tmp_path, pd.DataFrame({"a": np.zeros(2000)}).to_parquet())


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([",.", ";,", ";.", "\t,", "|.", ",,"]),
)
def test_any_floats_come_back_bit_for_bit(tmp_path_factory, numbers, style):
    text = io.StringIO()
    rows = [[str(x).replace(".", style[1]) for x in (number, 0.5)] for number in numbers]
    csv.writer(text, delimiter=style[0]).writerows([["x", "half"], *rows])
    assert read(tmp_path_factory.getbasetemp(), text.getvalue())["x"].tolist() == numbers


@pytest.mark.parametrize(
    "content",
    [
        "5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,versicolor\n",
        "63,,male\n67,1.5,female\n41,2.5,male\n",
        "x,o,win\nx,x,win\no,o,loss\n",
    ],
)
def test_a_file_with_no_header_is_refused_until_its_columns_are_named(tmp_path, content):
    with pytest.raises(DataError, match="seems to have no header"):
        read(tmp_path, content, text=[content.split("\n")[0].split(",")[-1]])
    for saved in (content, f"a,b,c\n{content}"):
        assert read(tmp_path, saved, columns=["a", "b", "c"]).shape == (3, 3)


@pytest.mark.parametrize(
    "content", ["0,1,y\n5,7,a\n6,8,b\n", "town,2023,2024\nA,5,7\n", "smoker,y\nsmoker,a\nnever,b\n"]
)
def test_names_that_look_like_values_stay_names(tmp_path, content):
    assert list(read(tmp_path, content)) == content.split("\n")[0].split(",")


def test_wavelengths_are_names_beside_a_label_that_is_no_value(tmp_path):
    assert len(read(tmp_path, "900.5,902.7,y\n0.1,0.2,a\n0.3,0.4,b\n", text=["y"])) == 2


def test_the_advice_for_a_column_of_ticket_codes_can_be_followed(tmp_path):
    with pytest.raises(DataError, match="or ignore the column, whose 201 different"):
        read(tmp_path, "ticket,y\nPC 17599,1\n" + "".join(f"{n},0\n" for n in range(200)))
    with pytest.raises(DataError, match="or list the column as categorical"):
        read(tmp_path, "stage,y\n2b,1\n1,0\n3,0\n")


def test_spellings_are_replaced_before_a_column_is_typed(tmp_path):
    spellings = {"Age": {"-99": None}, "ill": {"Y": "1", "n": "0"}}
    frame = read(tmp_path, "age,ill\n-99.0,y\n40,N\n", spellings=spellings)
    np.testing.assert_array_equal(frame, [[np.nan, 1], [40, 0]])


def test_a_year_of_two_digits_is_not_put_in_the_future(tmp_path):
    assert list(read(tmp_path, "born,y\n31/01/05,a\n15/03/80,b\n")["born"].dt.year) == [2005, 1980]
    with pytest.raises(DataError, match=r"row 3, column 'born'.*does not show its century"):
        read(tmp_path, "born,y\n15/03/80,a\n31/01/65,b\n")


@pytest.mark.parametrize("other", ["Nord", "Süd"])
def test_a_cells_spacing_is_read_alike_whatever_the_other_cells_hold(tmp_path, other):
    assert list(read(tmp_path, f"ward,y\nday  care,1\n{other},2\n")["ward"]) == ["day care", other]


def test_a_row_whose_text_starts_like_a_marker_stays(tmp_path):
    frame = read(tmp_path, "```csv\nnote,y\nok,1\n```x,2\nsep=x,3\n```\n")
    assert frame.to_dict("list") == {"note": ["ok", "```x", "sep=x"], "y": [1, 2, 3]}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("soon", "row 3, column 'seen': 'soon' is not a date"), ("2024-02-30", "an impossible date")],
)
def test_a_sound_date_is_not_blamed_for_a_bad_one(tmp_path, cell, cause):
    frame = read(tmp_path, f"seen,y\n2024-01-31,1\n{cell},2\n")
    (problem,) = mistyped(frame, "seen", "dates", lenient=True)
    assert cause in problem
