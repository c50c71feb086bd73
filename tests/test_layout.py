import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "crypto": {"flwr", "torch", "hydra", "omegaconf", "strategies", "tasks", "sim"},
    "strategies": {"torch", "tasks", "sim"},
    "tasks": {"crypto", "strategies", "sim"},
}


def imported(path):
    """The top-level packages, and blindsum's own folders, that a file imports."""
    package = ["blindsum", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = package[: 1 - node.level or None] if getattr(node, "level", 0) else []
            base += node.module.split(".") if getattr(node, "module", None) else []
            for alias in node.names:
                parts = [*base, *alias.name.split(".")]
                yield parts[1] if parts[0] == "blindsum" else parts[0]


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_each_layer_imports_only_what_it_may(folder):
    found = {(p.name, name) for p in (ROOT / folder).rglob("*.py") for name in imported(p)}
    assert {name for _, name in found} >= {"numpy", folder}
    assert not {pair for pair in found if pair[1] in FORBIDDEN[folder]}


def test_the_wheel_would_hold_every_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    on_disk = {
        ".".join(["blindsum", *path.relative_to(ROOT).parts[:-1]])
        for folder in settings["package-dir"].values()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert on_disk == set(settings["packages"])
