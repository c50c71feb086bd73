"""Run this app on one machine: in one process, or on a SuperLink and SuperNodes with TLS.

python rehearse.py FOLDER [--engine local|ray|deployment] [--scheme NAME] [--rounds N]
"""

import argparse
import datetime
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from blindsum.strategies import new_site_key

APP = Path(__file__).resolve().parent
PROGRAMS = Path(sys.executable).parent
HOST = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def certify(folder: Path) -> None:
    """A self-signed certificate for 127.0.0.1, good for a day."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=rehearsal"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").touch(0o600)
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


class Consortium:
    """Each party has a folder of its own, with its key, its log and in the end its model."""

    def __init__(self, folder: Path, sites: int = 4, helpers: tuple[str, ...] = ()) -> None:
        self.folder, self.helpers = folder.resolve(), helpers
        self.roles = ["client"] * sites + list(helpers)
        self.names = [f"{role}-{party}" for party, role in enumerate(self.roles)]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._peers, self._port = self.folder / "peers.txt", free_port()
        self._certificate = self.folder / "superlink/tls.crt"
        for name in [*self.names, "superlink", "operator"]:
            (self.folder / name).mkdir(parents=True)
        with self._peers.open("w") as peers:
            for name, role in zip(self.names, self.roles, strict=True):
                print(new_site_key(self.folder / name / "site.key", name, role), file=peers)

    def node_config(self, party: int) -> dict[str, Any]:
        home = self.folder / self.names[party]
        return {
            "partition-id": party,
            "model-file": str(home / "model.npz"),
            "blindsum-role": self.roles[party],
            "blindsum-key": str(home / "site.key"),
            "blindsum-peers": str(self._peers),
        }

    def run_config(self, **changes: Any) -> dict[str, Any]:
        project = tomllib.loads((APP / "pyproject.toml").read_text())
        counts = {"sites": self.roles.count("client"), "helpers": len(self.helpers)}
        return project["tool"]["flwr"]["app"]["config"] | counts | changes

    def models(self) -> dict[str, dict[str, np.ndarray]]:
        return {file.parent.name: dict(np.load(file)) for file in self.folder.glob("*/model.npz")}

    def simulate(self, engine: str = "local", **changes: Any) -> None:
        from consortium import client, server
        from flwr.app import Context, RecordDict

        from blindsum.sim import LocalGrid, RayGrid

        kind = RayGrid if engine == "ray" else LocalGrid
        with kind(client.app, self.roles.count("client"), self.helpers) as grid:
            for party, context in enumerate(grid.contexts):
                context.node_config.update(self.node_config(party))
            server.app(grid, Context(1, 0, {}, RecordDict(), self.run_config(**changes)))

    def _start(self, name: str, program: str, *arguments: object) -> subprocess.Popen[bytes]:
        environment = os.environ | {
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "FLWR_HOME": str(self.folder / name),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "CONSORTIUM_PEERS": str(self._peers),
            "no_proxy": HOST,
        }
        with (self.folder / name / "log.txt").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [PROGRAMS / program, *map(str, arguments)],
                cwd=self.folder / name,
                env=environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        return self._processes[name]

    def _start_link(self) -> None:
        certify(self.folder / "superlink")
        link = self._start(
            "superlink",
            "flower-superlink",
            *("--host", HOST, "--port", self._port, "--database", "state.db"),
            *("--ssl-ca-certfile", self._certificate, "--ssl-certfile", self._certificate),
            *("--ssl-keyfile", self._certificate.with_suffix(".key")),
            "--disable-runtime-dependency-installation",
        )
        while link.poll() is None:
            with suppress(ConnectionRefusedError), socket.create_connection((HOST, self._port)):
                return
            time.sleep(0.2)
        raise RuntimeError(f"The SuperLink did not start. See {self.folder}/superlink/log.txt.")

    def start_node(self, party: int) -> None:
        settings = " ".join(f"{k}={json.dumps(v)}" for k, v in self.node_config(party).items())
        self._start(
            self.names[party],
            "flower-supernode",
            *("--superlink", f"{HOST}:{self._port}", "--root-certificates", self._certificate),
            *("--host", HOST, "--port", free_port(), "--node-config", settings),
        )

    def submit(self, app: Path = APP, **changes: Any) -> subprocess.Popen[bytes]:
        """Start `flwr run`, which ends when the run does."""
        (self.folder / "operator/config.toml").write_text(
            f'[superlink]\ndefault = "rehearsal"\n[superlink.rehearsal]\n'
            f'address = "{HOST}:{self._port}"\n'
            f"root-certificates = {json.dumps(str(self._certificate))}\n"
        )
        settings = self.folder / "operator/run.toml"
        pairs = self.run_config(**changes).items()
        settings.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in pairs))
        arguments = (app, "rehearsal", "--stream", "--run-config", settings)
        return self._start("operator", "flwr", "run", *arguments)

    def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        with suppress(ProcessLookupError, PermissionError):  # It has ended.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def __enter__(self) -> Self:
        try:
            self._start_link()
            for party in range(len(self.names)):
                self.start_node(party)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        # The SuperLink stops the processes that it has detached, if it is given the time.
        for process in self._processes.values():
            process.terminate()
        for name, process in list(self._processes.items()):
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            self.kill(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="A new folder for keys, logs and models.")
    parser.add_argument("--engine", choices=("local", "ray", "deployment"), default="deployment")
    parser.add_argument("--scheme", default="flashe")
    parser.add_argument("--settings", default="{}", help="The scheme's own, as JSON.")
    parser.add_argument("--helpers", nargs="*", default=(), help="Their roles, such as: dealer")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if given.folder.exists():
        parser.error(f"{given.folder} exists. Name a new folder.")
    consortium = Consortium(given.folder, helpers=tuple(given.helpers))
    settings = {"scheme": given.scheme, "settings": given.settings, "rounds": given.rounds}
    if given.engine == "deployment":
        with consortium:
            consortium.submit(**settings).wait()
        print((given.folder / "operator/log.txt").read_text())
    else:
        consortium.simulate(given.engine, **settings)
    for name, saved in sorted(consortium.models().items()):
        print(f"{name}: accuracy {saved['accuracy']:.3f} on its own held-out rows")
    if not consortium.models():
        sys.exit(f"No site has a model. The logs are in {given.folder}.")


if __name__ == "__main__":
    main()
