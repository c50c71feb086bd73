"""`blindsum reproduce`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...crypto.common import InputError
from ...strategies.common import check_choice
from ...tasks.interface import DataError
from ..common import output, say
from ..cost import Network
from ..reporting import Column, Table, show
from ..reproduce import Experiment, names, select
from .arguments import whole_number, words_and_options
from .exit_status import report

_OPTIONS = ("budget", "out", "network", "device", "seed", "curves")


def main(arguments: Sequence[str]) -> int:
    wanted, options = words_and_options(arguments, _OPTIONS)
    chosen = select(wanted)
    if not chosen:
        notes = ["Give one or more names, a paper's name, or all. budget=paper is the full size."]
        columns = [Column("name"), Column("")]
        show(Table("Experiments", columns, list(names().items()), notes))
        return 0
    budget = options.pop("budget", "quick")
    out = Path(options.pop("out", "") or "outputs/reproduce").expanduser()
    experiments = [Experiment.load(name, budget) for name in chosen]
    given = " ".join(f"{key}={value}" for key, value in options.items())
    curves = options.pop("curves", "train")
    check_choice("curves", curves, ("train", "kept"))
    if "network" in options:
        Network.load(options["network"])
    if "seed" in options:
        options["seed"] = whole_number(options, "seed")

    from ..reproduce import reproduce  # The list above needs no torch.

    failed = []
    for experiment in experiments:
        say(f"{experiment.name}: {experiment.title}")
        notes = [*experiment.notes, *[f"With {given}."] * bool(given)]
        try:
            noted = replace(experiment, notes=notes)
            sheet = reproduce(noted, out, options, curves == "kept")
        except (InputError, DataError) as error:  # The others may need other data.
            report(error)
            failed.append(experiment.name)
            continue
        for table in sheet.tables():
            show(table)
    if len(failed) < len(experiments):
        output(f"\nTables and figures: {out / budget}")
    if failed and len(experiments) > 1:
        say(f"Not reproduced: {', '.join(failed)}.")
    return 2 if failed else 0
