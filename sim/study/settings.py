"""What an exported app says of its study."""

from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from ...crypto.common import ConfigError
from ..deployment import ExportedSettings

if TYPE_CHECKING:
    from ...tasks.study import Study

PART = 9_999  # The numbers in one sum, beside the count of its sites.


class AppSettings(ExportedSettings, frozen=True):
    kind = "study"

    format: Literal["blindsum-study/1"]
    scheme: dict[str, Any]
    insecure: bool
    study: dict[str, Any]  # A `Study`, whose class takes pandas to import.
    # What the simulated files had, by which a site checks its own. The study takes none of it.
    columns: dict[str, str] = msgspec.field(default_factory=dict)
    classes: list[str] = msgspec.field(default_factory=list)

    @classmethod
    def of(cls, study: "Study", scheme: dict[str, Any], insecure: bool, **expected: Any) -> Self:
        return cls("blindsum-study/1", scheme, insecure, msgspec.to_builtins(study), **expected)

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
