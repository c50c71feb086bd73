"""Where the parties are: sites with bandwidth, latency and prices, from a preset or a YAML file."""

import os
import re
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from ..crypto._errors import ConfigError
from ..strategies._settings import check_number, check_whole, unknown

_MOST_BYTES = 1 << 20
_PRESETS = resources.files("blindsum.configs").joinpath("networks")


@dataclass(frozen=True)
class Site:
    up_mbit: float
    down_mbit: float
    latency_ms: float = 0.0  # One way, to the server.
    usd_per_hour: float = 0.0  # For each machine.
    usd_per_gb: float = 0.0  # For what leaves the site.
    speed: float = 1.0  # Of a machine, where the one that measured the run is 1.
    clients: int = 1
    name: str = ""

    @classmethod
    def read(cls, where: str, entry: object) -> "Site":
        if not isinstance(entry, dict):
            raise ConfigError(f"{where} must be a mapping with up_mbit and down_mbit.")
        known = {field.name: field for field in fields(cls)}
        given: dict[str, Any] = {}
        for key, value in entry.items():
            if key not in known:
                raise unknown(f"key of {where}", key, known)
            given[key] = str(value) if key == "name" else _number(value)
            if key == "clients":
                check_whole(f"{where}.clients", given[key], 1, 1_000_000)
            elif key != "name":
                positive = key in ("up_mbit", "down_mbit", "speed")
                check_number(
                    f"{where}.{key}", given[key], "[1e-9, 1e12]" if positive else "[0, 1e12]"
                )
        for key, field in known.items():
            if field.default is MISSING and key not in given:
                raise ConfigError(f"{where} needs {key}.")
        return cls(**given)


def _number(value: Any) -> Any:
    """YAML 1.1 reads 1e3 as text."""
    scientific = isinstance(value, str) and re.fullmatch(r"[\d.]+[eE][-+]?\d+", value)
    return float(value) if scientific and value.count(".") < 2 else value


class _Loader(yaml.SafeLoader):
    """A key that is given twice is a mistake, and PyYAML would keep the last without a word."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise yaml.YAMLError(f"{twice!r} is given twice near line {node.start_mark.line + 1}")
        return super().construct_mapping(node, deep)


@dataclass(frozen=True)
class Network:
    name: str
    prices: str  # Whose they are, and of what date.
    server: Site
    sites: tuple[Site, ...]

    @cached_property
    def _places(self) -> list[Site]:
        return [site for site in self.sites for _ in range(site.clients)]

    def site(self, client: int) -> Site:
        """Clients fill the sites in order, and start again when all are full."""
        return self._places[client % len(self._places)]

    @classmethod
    def load(cls, choice: str | os.PathLike[str]) -> "Network":
        name = str(choice)
        source = _PRESETS.joinpath(f"{name}.yaml") if name in presets() else Path(name).expanduser()
        if not source.is_file():
            if name.endswith((".yaml", ".yml")) or os.sep in name:
                raise ConfigError(f"network={name}: there is no such file.")
            raise unknown("network", name, presets())
        try:
            with source.open("rb") as file:
                data = file.read(_MOST_BYTES + 1)
            if len(data) > _MOST_BYTES:
                raise ConfigError("it is over 1 MiB")
            return cls._read(name, yaml.load(_decode(data), _Loader))
        except (OSError, ValueError, yaml.YAMLError, RecursionError) as error:
            reason = " ".join(str(error).split())
            raise ConfigError(f"Cannot use the network in {name}: {reason}") from None

    @classmethod
    def _read(cls, name: str, content: Any) -> "Network":
        sections = ("prices", "server", "sites")
        if not isinstance(content, dict):
            raise ConfigError("it must be a mapping with server and sites.")
        for key in content.keys() - set(sections):
            raise unknown("key", key, sections)
        sites = content.get("sites")
        if not isinstance(sites, list) or not sites:
            raise ConfigError("sites must list at least one site.")
        read = tuple(Site.read(f"sites[{index}]", entry) for index, entry in enumerate(sites))
        if sum(site.clients for site in read) > 1_000_000:
            raise ConfigError("its sites hold more than 1,000,000 clients.")
        prices = str(content.get("prices") or "the file's own, undated")
        return cls(name, prices, Site.read("server", content.get("server")), read)


def _decode(data: bytes) -> str:
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def presets() -> dict[str, str]:
    files = sorted((file for file in _PRESETS.iterdir() if file.name.endswith(".yaml")), key=str)
    return {f.name[:-5]: f.read_text("utf-8").partition("\n")[0].lstrip("# ") for f in files}
