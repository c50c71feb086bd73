"""Finished work, found by its settings, so that experiments share it and nothing runs twice."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common import say
from ..config import compose
from ..records import Run, machine, make_folder, write_whole
from ..reporting import Value
from ..runners import execute


@dataclass
class Result:
    """What one case gave."""

    figures: dict[str, Value] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    curve: list[dict[str, Any]] = field(default_factory=list)  # The scores that each round has.
    sample: "Result | None" = None  # The real round that a projection rests on.
    spared: float = 0.0  # The seconds that the whole round would have taken in its place.

    def add(self, source: str, figures: Mapping[str, Any], prefix: str = "") -> "Result":
        self.figures |= {prefix + k: Value(v, source) for k, v in figures.items() if v is not None}
        return self


@dataclass(frozen=True)
class Store:
    root: Path
    kept_curves: bool = False  # Whether they take the place of training.

    def _place(self, label: str, settings: Any) -> Path:
        # One table must not mix two machines' times, or two releases'.
        identity = json.dumps([settings, machine.hardware(), machine.versions()], sort_keys=True)
        return self.root / f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    def measure(self, label: str, settings: Any, work: Callable[[], Any]) -> Any:
        """The result of `work`, which is kept as JSON."""
        path = self._place(f"measurements/{label}", settings).with_suffix(".json")
        with suppress(OSError, ValueError, KeyError, TypeError):
            return json.loads(path.read_bytes())["result"]
        make_folder(path.parent)
        say(f"Measuring {label}")
        text = json.dumps({"settings": settings, "result": work()})
        write_whole(path, text.encode())
        return json.loads(text)["result"]

    def run(self, settings: Mapping[str, Any]) -> tuple[Run, dict[str, float]]:
        """A training run, and its CPU and wall time unless it was interrupted and resumed."""
        config = compose([], settings)
        label = f"{config['task']['name']}-{config['scheme']['name']}"
        folder = self._place(f"runs/{label}", config)
        fresh, cpu, wall = not folder.exists(), time.process_time(), time.perf_counter()
        run = execute(config | {"out": str(folder), "resume": True})
        spent = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
        path = folder / "time.json"
        if fresh:
            write_whole(path, json.dumps(spent).encode())
        with suppress(OSError, ValueError):
            return run, json.loads(path.read_bytes())
        return run, {}
