"""The file in an exported app from which the server and every site take their settings."""

from pathlib import Path
from typing import ClassVar, Self

import msgspec

from ...crypto.common import ConfigError


class ExportedSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: ClassVar[str]  # The folder of `sim` that has the two apps, and their sheet's template.

    @classmethod
    def file(cls) -> str:
        """Its path within the app."""
        return f"{cls.kind}_app/settings.json"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise ConfigError(f"Cannot read the app's settings from {path}: {error}.") from None

    @classmethod
    def in_app(cls, app: Path) -> Self | None:
        return cls.read(path) if (path := app / cls.file()).exists() else None
