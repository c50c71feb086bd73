"""`blindsum rehearse`: an app on a SuperLink and SuperNodes on this machine."""

import signal
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...crypto.common import ConfigError
from ...strategies.common import check_whole
from ...strategies.protocol import registry
from ..common import output, verbatim
from ..cross_silo import party_files
from ..deployment import Consortium, bundle
from ..engine import AppFolder, flower
from ..records import check_folder, fresh_folder
from ..study import AppSettings, rehearsal_files
from ..vertical import VerticalSettings
from .arguments import whole_number, words_and_options

_SITES = 4  # For an app that is not a study.
_TIMEOUT = 300  # Seconds that a study waits for its nodes, which are all on this machine.


def _config(app: Path, text: str) -> dict[str, Any]:
    try:
        changes = flower.flatten_dict(tomllib.loads(f"config = {{{text}}}")["config"])
    except ValueError:
        raise ConfigError("config takes TOML, as in: 'config=rounds=5, scheme=\"ckks\"'") from None
    AppFolder.read(app, changes)
    return changes


def main(arguments: Sequence[str]) -> int:
    known = ("out", "data", "site_env", "sites", "helpers", "config")
    words, options = words_and_options(arguments, known)
    if len(words) != 1:
        raise ConfigError("Use: blindsum rehearse APP")
    paths = {k: Path(options[k]).expanduser() for k in ("out", "data", "site_env") if k in options}
    bundle(app := Path(words[0]).expanduser())
    config, study = _config(app, options.get("config", "")), AppSettings.in_app(app)
    parties = VerticalSettings.in_app(app)
    if parties and config.get("predict"):
        raise ConfigError("A rehearsal trains. To predict on one machine, use blindsum predict.")
    exported = bool(study or parties)
    if idle := options.keys() & ({"sites", "helpers"} if exported else {"data"}):
        raise ConfigError(
            f"{idle.pop()} applies only to an app that was{' not' * exported} exported."
        )
    if "site_env" in paths and not (paths["site_env"] / "bin/blindsum").exists():
        raise ConfigError(f"site_env={paths['site_env']} is no environment that has blindsum.")
    sites, helpers = whole_number(options, "sites"), options.get("helpers", "").split(",")
    files = rehearsal_files(app, study, paths.get("data")) if study else []
    if study:
        sites, helpers = len(files), registry.build(study.scheme).helpers()
    check_whole("sites", sites := _SITES if sites is None else sites, 1, 100)
    if parties:
        sites, helpers, files = 0, parties.roles(), party_files(app, paths.get("data"))
    check_folder(out := paths.get("out") or fresh_folder())
    if (out.exists() and any(out.iterdir())) or out.resolve().is_relative_to(app.resolve()):
        raise ConfigError(f"out={out} must be an empty or new folder, outside the app.")
    consortium = Consortium(out, app, sites, [*filter(None, helpers)], paths.get("site_env"))
    for party, (name, data) in enumerate(files):
        (copy := consortium.folder / consortium.names[party] / "data" / name).parent.mkdir()
        copy.write_bytes(data)
        consortium.arguments[party] = [f"data={copy}", "out=results"]
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Then the nodes stop too.
    try:
        with consortium:
            config = (
                {"out": str(consortium.folder), "timeout": _TIMEOUT} | config if study else config
            )
            consortium.run(config, verbatim)
    finally:
        signal.signal(signal.SIGTERM, before)
        for party, (name, _) in enumerate(files):  # As in a run folder, no row stays.
            (consortium.folder / consortium.names[party] / "data" / name).unlink()
    output(f"\nRehearsal: {out}")
    return 0
