"""A SuperNode that runs only the app which its site has approved, and stops at any other.

Flower has no hook for that, so this module uses private names of the version that blindsum pins.
"""

import hashlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest.mock import patch

from flwr.cli.build import build_fab_from_disk
from flwr.cli.config_utils import get_fab_metadata
from flwr.common.config import get_fused_config_from_fab
from flwr.supercore.exit.exit_handler import trigger_exit_handlers
from flwr.supercore.run import Run

from ...crypto.common import ConfigError


def bundle(app: Path) -> bytes:
    """What `flwr run` would send. The same files give the same bytes."""
    try:
        if not (app / "pyproject.toml").is_file():
            raise ValueError("it has no pyproject.toml")
        return build_fab_from_disk(app)
    except (ValueError, KeyError) as error:
        raise ConfigError(f"{app} is not a Flower app: {' '.join(str(error).split())}.") from None


def node_settings(settings: Mapping[str, object]) -> str:
    """As `--node-config` takes them."""
    return " ".join(f"{k}={json.dumps(x, ensure_ascii=False)}" for k, x in settings.items())


def _check(approved: bytes, received: bytes, run: Run) -> None:
    """The run's name, version and hash count too, since they choose the folder that is loaded."""
    named = (run.fab_id, run.fab_version, run.fab_hash)
    expected = (*get_fab_metadata(approved), hashlib.sha256(approved).hexdigest())
    if received != approved or named != expected:
        found = hashlib.sha256(received).hexdigest()
        for early in (True, False):  # Flower's threads would keep the process alive.
            trigger_exit_handlers(run_before_force_exit=early)
        sys.exit(
            f"This site has not approved the app of run {run.run_id}, so its SuperNode stops. "
            f"Approved: {expected}. Received: {named}, whose bytes have the hash {found}."
        )


def start_supernode(approved: bytes, arguments: Sequence[str]) -> None:
    """`arguments` are those of `flower-supernode`."""
    from flwr.supernode import start_client_internal
    from flwr.supernode.cli import flower_supernode

    def configure(received: bytes, run: Run) -> object:
        _check(approved, received, run)
        return get_fused_config_from_fab(received, run)

    # Flower finds its other programs by name, and the environment need not be activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    # A SuperNode makes this call for each new run, before it stores the app or starts a process.
    with (
        patch.object(start_client_internal, "get_fused_config_from_fab", configure),
        patch.object(sys, "argv", ["flower-supernode", *arguments]),
        patch.dict(os.environ, PATH=path),
    ):
        flower_supernode()
