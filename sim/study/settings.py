"""The file in an exported app from which the server and every site take the study."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from ...crypto.common import ConfigError

if TYPE_CHECKING:
    from ...tasks.study import Study

PACKAGE, FILE = "study_app", "settings.json"
PART = 9_999  # The numbers in one sum, beside the count of its sites.


class AppSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal["blindsum-study/1"]
    scheme: dict[str, Any]
    insecure: bool
    study: dict[str, Any]  # A `Study`, whose class takes pandas to import.
    # What the simulated files had, by which a site checks its own. The study takes none of it.
    columns: dict[str, str] = {}
    classes: list[str] = []

    @classmethod
    def of(cls, study: "Study", scheme: dict[str, Any], insecure: bool, **expected: Any) -> Self:
        return cls("blindsum-study/1", scheme, insecure, msgspec.to_builtins(study), **expected)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise ConfigError(f"Cannot read a study's settings from {path}: {error}.") from None

    @classmethod
    def in_app(cls, app: Path) -> Self | None:
        return cls.read(path) if (path := app / PACKAGE / FILE).exists() else None

    def loaded(self) -> "Study":
        from ...tasks.study import Study

        try:
            return msgspec.convert(self.study, Study)
        except msgspec.ValidationError as error:
            raise ConfigError(f"The study's settings are damaged: {error}.") from None

    def choices(self) -> dict[str, Any]:
        """Those that the server's grid and a site's mod have in common.

        No sum opens without every site, so that no two sums differ by one. A study sends no vector,
        so an inexact cipher never runs, and the server is shown none of its decryptions.
        """
        from ...strategies.protocol import registry

        insecure = self.insecure or not registry.build(self.scheme).exact
        return {"min_clients": self.study["sites"], "insecure": insecure, "share_model": True}
