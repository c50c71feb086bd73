"""`blindsum list`."""

import inspect
from collections.abc import Iterable, Sequence

from ...strategies.protocol import registry
from ..common import printable, verbatim
from ..config import GROUPS, choices
from ..cost import presets
from ..reporting import Column, Table, show
from .scheme_arguments import chosen_scheme


def _show(
    title: str, titles: Sequence[str], rows: Iterable[Sequence[str]], notes: Sequence[str] = ()
) -> None:
    """Names, and the prose about each."""
    columns = [Column(text) for text in titles]
    show(Table(title, columns, list(rows), notes))


def main(arguments: Sequence[str]) -> int:
    settings = [text for text in arguments if "=" in text]
    named = [[f"scheme={name}", *settings] for name in arguments if name not in settings]
    for choice in named or [settings] * bool(settings):
        scheme = chosen_scheme("list", choice)
        _show(f"Threat model of {scheme.name}", ["", ""], scheme.threat_model()._rows())
        values = [[f"scheme.{k}", str(v)] for k, v in registry.describe(scheme).items()]
        _show("Settings", ["key", "value"], values)
        if scheme.bibtex:
            verbatim(f"\n{printable(inspect.cleandoc(scheme.bibtex))}\n")
    if arguments:
        return 0
    rows = []
    for name in registry.names():
        threats = registry.build(name).threat_model()
        rows.append([name + " !" * bool(threats.breaks), threats.server_sees, threats.collusion])
    notes = ["! breaks a rule. `blindsum list NAME` gives a scheme's whole threat model."]
    _show("Schemes", ["scheme", "the server sees", "collusion"], rows, notes)
    for group in GROUPS:
        if group != "scheme":
            title = group.capitalize() + "s" * (group != "privacy")
            _show(title, [group, ""], choices(group).items())
    _show("Networks", ["network", ""], presets("network").items())
    _show("Accelerators, for blindsum cost", [""], [[name] for name in presets("accelerator")])
    return 0
