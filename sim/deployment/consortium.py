"""A SuperLink and SuperNodes on 127.0.0.1, with TLS and pinned keys."""

import datetime
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ...crypto.common import RunError
from ...strategies.protocol import new_site_key
from .supernode import node_settings

HOST = "127.0.0.1"


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _certify(folder: Path) -> None:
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
    """Each party has a folder of its own, in which it runs and keeps its key and its log.

    Args:
        app: The one that the sites approve.
        site_env: A virtual environment for the SuperNodes, in place of this one.
    """

    def __init__(
        self,
        folder: Path,
        app: Path,
        sites: int,
        helpers: Sequence[str] = (),
        site_env: Path | None = None,
    ) -> None:
        self.folder, self.app, self._site_env = folder.resolve(), app.resolve(), site_env
        self.roles = ["client"] * sites + list(helpers)
        digits = len(str(len(self.roles) - 1))  # A site's place follows from its name.
        self.names = [f"{role}-{party:0{digits}}" for party, role in enumerate(self.roles)]
        # By party: more settings for its node, and more arguments for `blindsum site start`.
        self.settings: list[dict[str, Any]] = [{} for _ in self.roles]
        self.arguments: list[list[str]] = [[] for _ in self.roles]
        # Its state is in memory, since on a busy machine a locked database loses messages.
        self.link_options: list[str] = []
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.peers, self._port = self.folder / "peers.txt", _free_port()
        self._certificate = self.folder / "superlink/tls.crt"
        for name in [*self.names, "superlink", "operator"]:
            (self.folder / name).mkdir(parents=True)
        with self.peers.open("w") as peers:
            for name, role in zip(self.names, self.roles, strict=True):
                print(new_site_key(self.folder / name / "site.key", name, role), file=peers)

    def _environment(self, name: str) -> dict[str, str]:
        environment, programs = dict(os.environ), Path(sys.executable).parent
        if self._site_env and name in self.names:
            programs = self._site_env.resolve() / "bin"
            environment.pop("PYTHONPATH", None)
        return environment | {
            "PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "FLWR_HOME": str(self.folder / name),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "BLINDSUM_PEERS": str(self.peers),
            "no_proxy": HOST,
        }

    def _start(self, name: str, program: str, *arguments: object) -> subprocess.Popen[bytes]:
        with self.log(name).open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [program, *map(str, arguments)],
                cwd=self.folder / name,
                env=self._environment(name),
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        return self._processes[name]

    def log(self, name: str) -> Path:
        return self.folder / name / "log.txt"

    def _check_running(self) -> None:
        for name, process in self._processes.items():
            if name != "operator" and process.poll() is not None:
                end = self.log(name).read_text("utf-8", "replace").splitlines()[-5:]
                raise RunError("\n".join([f"{name} has stopped. {self.log(name)} ends:", *end]))

    def _start_link(self) -> None:
        _certify(self.folder / "superlink")
        self._start(
            "superlink",
            "flower-superlink",
            *("--host", HOST, "--port", self._port, *self.link_options),
            *("--ssl-ca-certfile", self._certificate, "--ssl-certfile", self._certificate),
            *("--ssl-keyfile", self._certificate.with_suffix(".key")),
            "--disable-runtime-dependency-installation",
        )
        while True:
            with suppress(ConnectionRefusedError), socket.create_connection((HOST, self._port)):
                return
            self._check_running()
            time.sleep(0.2)

    def start_node(self, party: int) -> None:
        self._start(
            self.names[party],
            *("blindsum", "site", "start", self.app, "key=site.key", f"peers={self.peers}"),
            *(f"superlink={HOST}:{self._port}", f"ca={self._certificate}", f"port={_free_port()}"),
            f"node={node_settings(self.settings[party])}",
            *self.arguments[party],
        )

    def submit(self, config: Mapping[str, Any], app: Path | None = None) -> subprocess.Popen[bytes]:
        """Start `flwr run` with these changes to the app's settings. It ends when the run does."""
        (self.folder / "operator/config.toml").write_text(
            f'[superlink]\ndefault = "rehearsal"\n[superlink.rehearsal]\n'
            f'address = "{HOST}:{self._port}"\n'
            f"root-certificates = {json.dumps(str(self._certificate))}\n"
        )
        settings = self.folder / "operator/run.toml"
        settings.write_text("".join(f"{key} = {json.dumps(x)}\n" for key, x in config.items()))
        changes = ("--run-config", settings) if config else ()
        return self._start("operator", "flwr", "run", app or self.app, "--stream", *changes)

    def run(self, config: Mapping[str, Any], show: Callable[[str], object]) -> None:
        """Submit the app, and show the ServerApp's output. Raises unless the run completes."""
        running, ended = self.submit(config), False
        with self.log("operator").open(encoding="utf-8", errors="replace") as log:
            while not ended:
                self._check_running()
                time.sleep(0.5)
                ended = running.poll() is not None
                show(log.read())
        # `flwr run` ends with status 0 whatever became of the run.
        listing = ["flwr", "list", "--format", "json"]
        done = subprocess.run(listing, env=self._environment("operator"), capture_output=True)
        statuses = [run["status"] for run in json.loads(done.stdout or "{}").get("runs", [])]
        if statuses[:1] != ["finished:completed"]:
            raise RunError(
                f"The app did not complete. Each party's log.txt is under {self.folder}."
            )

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
