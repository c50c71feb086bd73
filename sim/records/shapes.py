"""What the readers of a run's records rely on, so that an edited file is refused by its key.

Keys that no reader needs are not listed, and not checked.
"""

from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, ValidationError, convert

from ...crypto.common import InputError
from ...crypto.masking import MOST_CLIENTS
from ..cost import ONLINE

_Amount = Annotated[float, Meta(ge=0, le=1e30)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Parties = Annotated[int, Meta(ge=0, le=MOST_CLIENTS)]
# A user's task may define any score, its accuracy included.
_Score = Annotated[float, Meta(ge=-1e300, le=1e300)] | None
_Source = Literal["measured", "projected"]
_T = TypeVar("_T")


class _ByName(dict[str, _T], Generic[_T]):
    """A mapping whose errors name the key, which msgspec leaves out for a plain dict."""


class _Sources(Struct):
    accuracy: _Source
    metrics: _Source
    upload_bytes: _Source
    download_bytes: _Source
    seconds: _Source


class _Threats(Struct):
    server_sees: str
    keys: str
    model: str
    collusion: str
    assumption: str
    leaks: list[str]
    accomplices: _Parties | None = None
    hides_model: bool = False


class _Hardware(Struct):
    cpu: str
    cores: _Count | None
    device: str


class _OtherCalls(Struct):
    upload_bytes: _Amount
    download_bytes: _Amount
    seconds: _ByName[_Amount]


class _Privacy(Struct):
    unit: str
    epsilon: _Amount
    delta: _Amount
    noise: str
    trusts_server: bool


class SummaryShape(Struct):
    status: Literal["finished", "failed", "interrupted"]
    task: str | float
    scheme: str
    clients: _Parties
    rounds: _Count
    seed: int
    parameters: _Count
    remark: str | None
    completed_rounds: _Count
    skipped_rounds: _Count
    clipped: _Count | None
    accuracy: _Score
    best_accuracy: _Score
    metrics: _ByName[_Score]
    upload_bytes: _Amount | None
    download_bytes: _Amount | None
    seconds: _ByName[_Amount]
    source: _Sources
    insecure: list[str]
    threat_model: _Threats
    hardware: _Hardware
    helpers: _Parties = 0
    cpu_seconds: _Amount | None = None
    error: str = ""
    privacy: _Privacy | None = None
    other_calls: _OtherCalls | None = None


class _Operation(Struct):
    count: _Amount
    seconds: _Amount
    exponent_bits: _Amount = 0


class _Costs(Struct, kw_only=True):
    asked: _Parties
    summed: _Parties
    upload_bytes: _Amount
    download_bytes: _Amount
    seconds: _ByName[_Amount]
    helper_bytes: _Amount = 0
    cpu_seconds: _Amount | None = None

    def __post_init__(self) -> None:
        if absent := [stage for stage in ONLINE if stage not in self.seconds]:
            raise ValueError(f"seconds lacks {absent[0]}")


class _Call(_Costs, kw_only=True):
    exchanges: _Count = 1
    helper_exchanges: _Count = 0
    train_seconds: list[tuple[_Parties, _Amount]] | None = None


class RoundShape(_Call):
    round: _Count
    accuracy: _Score
    metrics: _ByName[_Score]
    fetches: _Count
    source: _Source
    other_calls: tuple[_Call, ...] = ()
    last_delivery: _Costs | None = None
    operations: _ByName[_ByName[_Operation]] | UnsetType = UNSET


class _SchemeSettings(Struct):
    name: str | None = None


class ConfigShape(Struct):
    scheme: _SchemeSettings


def check(shape: type[Struct], record: object, where: object) -> None:
    if fault := _fault(shape, record):
        raise InputError(f"{where} is damaged: {fault:.300}.")


def _fault(shape: Any, value: object) -> str | None:
    try:
        convert(value, shape, dec_hook=_by_name)
    except (ValidationError, UnicodeEncodeError) as error:
        reason, _, key = str(error).partition(" - at `$.")
        return f"{key.rstrip('`')}: {reason}" if key else reason
    return None


def _by_name(shape: Any, value: object) -> _ByName[Any]:
    if not isinstance(value, dict):
        raise ValueError("Expected `object`")
    for name, entry in value.items():
        if fault := _fault(get_args(shape)[0], entry):
            raise ValueError(f"{name:.60}: {fault}")
    return _ByName(value)
