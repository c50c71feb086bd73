"""`blindsum site`: check a site's file and keys, and start its SuperNode."""

import hashlib
import multiprocessing
import ssl
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from ...crypto.common import ConfigError
from ...strategies.common import check_whole
from ...strategies.protocol import ROLE, Peers, SiteKey, registry
from .. import study, vertical
from ..common import output, say
from ..deployment import bundle, node_settings, start_supernode
from ..engine import AppFolder
from .arguments import whole_number, words_and_options
from .keys import fingerprint

_PATHS = ("data", "key", "peers", "ca", "out", "model")


def _check_keys(paths: dict[str, Path], app: study.AppSettings | None) -> dict[str, object]:
    """Returns the node's settings. Its place among the sites follows from their names."""
    key, peers = SiteKey.load(paths["key"]), Peers.load(paths["peers"])
    if peers.sites.get(key.public) != key.site:
        raise ConfigError(f"{paths['peers']} lacks this site's line, which is: {key.line}")
    sites = sorted({*peers.sites.values()}, key=lambda site: (site.role != "client", site.name))
    clients = sum(site.role == "client" for site in sites)
    if app:
        scheme = registry.build(app.scheme)
        peers.check_helpers(scheme.name, scheme.helpers())
        if clients != app.study["sites"]:
            raise ConfigError(
                f"{paths['peers']} lists {clients} sites, and the study has {app.study['sites']}."
            )
    output(f"This is {key.site.name}, a {key.site.role}.")
    output(f"The peers' fingerprint: {fingerprint(peers)}")
    return {
        "partition-id": sites.index(key.site),
        "num-partitions": clients,
        ROLE: key.site.role,
        **{f"blindsum-{name}": str(paths[name]) for name in ("key", "peers")},
    }


def _check_mod(folder: Path) -> bool:
    """Whether the ClientApp surely has the mod. The SuperNode keeps none of the app's imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        mods = pool.submit(AppFolder.read(folder, {}).secure_mods).result()
    if not mods:
        raise ConfigError(
            f"The ClientApp in {folder} lacks secure_mod, so this site would ignore its key and "
            "reply in the clear. Give it ClientApp(mods=[secure_mod])."
        )
    return any(mods)


def main(arguments: Sequence[str]) -> int:
    words, options = words_and_options(arguments, (*_PATHS, "superlink", "port", "node"))
    if len(words) != 2 or words[0] not in ("check", "start"):
        raise ConfigError("Use: blindsum site check APP ..., or blindsum site start APP ...")
    starts, folder = words[0] == "start", Path(words[1]).expanduser()
    paths = {name: Path(options[name]).expanduser().resolve() for name in _PATHS if name in options}
    pinned = starts or bool(paths.keys() & {"key", "peers"})
    needed = ["key", "peers"] * pinned + ["superlink", "ca"] * starts
    if lacking := [f"{name}=..." for name in needed if not options.get(name)]:
        raise ConfigError(f"blindsum site {words[0]} needs {' '.join(lacking)}")
    if (port := whole_number(options, "port")) is not None:
        check_whole("port", port, 1, 65535)
    approved, app = bundle(folder), study.AppSettings.in_app(folder)
    parties = vertical.VerticalSettings.in_app(folder)
    if not (app or parties) and paths.keys() & {"data", "out"}:
        raise ConfigError("data and out are for an exported app. Give others' settings in node=.")
    if "model" in paths and not parties:
        raise ConfigError("model is for a vertical app. A study's model needs only predict.")
    if parties and not pinned:
        raise ConfigError("A vertical app's site needs key=... and peers=..., which give its role.")
    output(f"The app's fingerprint: {hashlib.sha256(approved).hexdigest()}")
    settings = _check_keys(paths, app) if pinned else {}
    if "ca" in paths:
        try:
            ssl.create_default_context(cafile=paths["ca"])
        except OSError as error:
            raise ConfigError(f"ca={paths['ca']} is no certificate: {error.strerror}.") from None
    out = paths.get("out", Path("results").resolve())
    if app and settings.get(ROLE, "client") == "client":
        if "data" not in paths:
            raise ConfigError("A study's site needs data=FILE, its own table.")
        output(study.check_file(app, paths["data"]))
        settings |= {study.DATA: str(paths["data"]), study.OUT: str(out)}
    party = None
    if parties:
        role, model = str(settings[ROLE]), paths.get("model")
        party = vertical.PartySite(parties, role, paths.get("data"), out, model, say)
        output(party.description)
    if starts and "data" in paths:
        if out.is_relative_to(folder.resolve()):
            raise ConfigError(f"out={out} lies in the app. Choose a folder outside it.")
        out.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out).close()  # Fail now, and not when the run has ended.
    if app or parties or _check_mod(folder):
        output("The check found no problem.")
    else:
        say(
            "Warning: none of the ClientApp's mods is secure_mod. Unless one of them calls it, "
            "this site ignores its key and replies in the clear."
        )
    if not starts:
        return 0
    with ExitStack() as stack:
        if party:
            pins = SiteKey.load(paths["key"]), Peers.load(paths["peers"])
            socket = stack.enter_context(vertical.serving(partial(party.answer, pins)))
            settings |= {vertical.SOCKET: socket, vertical.PREDICTS: "model" in paths}
        start_supernode(
            approved,
            [
                *("--superlink", options["superlink"], "--root-certificates", str(paths["ca"])),
                *("--host", "127.0.0.1", *(("--port", str(port)) if port else ())),
                *("--node-config", f"{node_settings(settings)} {options.get('node', '')}".strip()),
            ],
        )
    return 0
