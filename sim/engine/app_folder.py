"""A Flower app as its pyproject.toml describes it, and its code, imported anew for each run."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from ...crypto.common import ConfigError
from ...strategies.common import unknown
from . import flower

_App = TypeVar("_App")


@dataclass(frozen=True)
class AppFolder:
    path: Path
    name: str
    components: dict[str, str]
    run_config: dict[str, Any]

    @classmethod
    def read(cls, folder: object, changes: object) -> "AppFolder":
        if not isinstance(folder, str | os.PathLike):
            raise ConfigError(f"app must be the folder of a Flower app, not {folder!r:.60}.")
        if not isinstance(changes, dict):
            raise ConfigError(f"run_config must be a mapping of settings, not {changes!r:.60}.")
        path = Path(folder).expanduser().resolve()
        try:
            project = flower.get_project_config(path)
            app = project["tool"]["flwr"]["app"]
            components = {key: str(app["components"][key]) for key in ("serverapp", "clientapp")}
            own = flower.flatten_dict(app.get("config", {}))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            raise ConfigError(f"app={folder} is not a Flower app: {reason}.") from None
        try:
            changes = flower.flatten_dict(changes)
        except ValueError as error:
            raise ConfigError(f"Cannot use run_config: {error}") from None
        for key in changes:
            if key not in own:
                raise unknown("run_config setting", key, own)
        return cls(path, str(project["project"]["name"]), components, own | changes)

    @contextmanager
    def loaded(self) -> Iterator[tuple[ServerApp, ClientApp]]:
        """Its modules last only for the block, or one run would start from another's globals."""
        tops = {text.partition(":")[0].partition(".")[0] for text in self.components.values()}
        tops = {top for top in tops if any(path.exists() for path in self._places(top))}
        aside = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in tops}
        before, search = set(sys.modules), list(sys.path)
        sys.path.insert(0, str(self.path))
        try:
            yield self._load("serverapp", ServerApp), self._load("clientapp", ClientApp)
        finally:
            for name in set(sys.modules) - before:
                if (top := name.partition(".")[0]) in tops or self._holds(name, top):
                    del sys.modules[name]
            sys.modules.update(aside)
            sys.path[:] = search

    def secure_mods(self) -> list[bool]:
        """It imports the ClientApp for good, so it suits a process of its own."""
        return flower.secure_mods(self._load("clientapp", ClientApp))

    def _places(self, top: str) -> tuple[Path, Path]:
        return self.path / top, self.path / f"{top}.py"

    def _holds(self, name: str, top: str) -> bool:
        """Not all that lies under the folder is the app's, since it may hold an environment."""
        spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
        files = [spec.origin] if spec and spec.origin else []
        return any(Path(file).is_relative_to(x) for file in files for x in self._places(top))

    def _load(self, key: str, kind: type[_App]) -> _App:
        reference = self.components[key]
        where = f"{key} = {reference!r} in {self.path / 'pyproject.toml'}"
        try:
            app = flower.load_app(reference, ConfigError, self.path)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"Cannot load {where}: {self.describe(error)}") from error
        if not isinstance(app, kind):
            raise ConfigError(f"{where} is a {type(app).__name__}, not a {kind.__name__}.")
        return app

    def describe(self, error: BaseException) -> str:
        """One line, with the last place in the app's own files that the error passed."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(self.path)]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        parts = [str(error).strip().partition("\n\n")[0], *getattr(error, "__notes__", ())]
        text = " ".join(" ".join(parts).split())
        kind = "" if isinstance(error, ConfigError) else f"{type(error).__name__}: "
        return f"{kind}{text}{place}"
