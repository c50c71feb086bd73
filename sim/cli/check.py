"""`blindsum check`."""

from collections.abc import Sequence

from ..conformance import check_scheme
from ..reporting import Column, Table, show
from .scheme_arguments import chosen_scheme


def main(arguments: Sequence[str]) -> int:
    report = check_scheme(chosen_scheme("check", arguments))
    title = f"{report.scheme} {'passes' if report else 'fails'} the check"
    columns = [Column("rule"), Column("verdict"), Column("")]
    show(Table(title, columns, report._rows(), report.notes))
    return 0 if report else 1
