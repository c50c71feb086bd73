"""`blindsum predict`."""

from collections.abc import Sequence
from pathlib import Path

from ...crypto.common import ConfigError
from ...strategies.common import replace_file
from ...tasks.study import predictions
from ...tasks.tabular import csv_text
from .. import vertical
from ..common import output, say
from .arguments import words_and_options


def main(arguments: Sequence[str]) -> int:
    words, options = words_and_options(
        arguments, ("out", "decimal", "encoding", "columns", "host", "id")
    )
    if len(words) != 2 or not options.get("out"):
        raise ConfigError("Use: blindsum predict RUN TABLE out=FILE")
    out, table = Path(options["out"]).expanduser(), Path(words[1]).expanduser()
    if out.suffix.lower() not in (".csv", ".tsv"):
        raise ConfigError(f"out={out} must end in .csv or .tsv.")
    if out.exists() and table.exists() and out.samefile(table):
        raise ConfigError(f"out={out} is the table itself. Choose another file.")
    names = [*filter(None, options.get("columns", "").strip("[]").split(","))]
    encoding = options.get("encoding", "cp1252")
    if "host" in options:
        host, reading = Path(options["host"]).expanduser(), (options.get("decimal"), encoding)
        if names or (out.exists() and host.exists() and out.samefile(host)):
            raise ConfigError("With host=FILE, both files need a header, and out must be neither.")
        model = Path(words[0]).expanduser()
        made = vertical.predict_jointly(model, table, host, options.get("id"), *reading)
    elif "id" in options:
        raise ConfigError("id is for a vertical model, which also needs host=FILE.")
    else:
        made = predictions(words[0], table, options.get("decimal"), encoding, names)
    separator = "\t" if out.suffix.lower() == ".tsv" else made.separator
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_file(out, csv_text(made.frame, separator, made.decimal).encode())
    for warning in made.warnings:
        say(warning)
    count = made.frame["prediction"].count() if "host" in options else len(made.frame)
    output(f"{count:,} predictions: {out}")
    return 0
