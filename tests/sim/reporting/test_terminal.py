from blindsum.sim.reporting.formats import show
from blindsum.sim.reporting.table import Column, Table


def test_each_part_of_a_wide_table_has_the_columns_that_tell_its_rows_apart(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    columns = [*map(Column, ["class", "column", "value"]), *(Column(x, "{:.9f}") for x in "ab")]
    rows = [["yes", "ward", "cardiology", 1.0, 2.0], ["yes", "ward", "general", 3.0, 4.0]]
    show(Table("Coefficients", columns, rows))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["yes", "ward", "general", "3.000000000"] in lines
    assert ["yes", "ward", "general", "4.000000000"] in lines
