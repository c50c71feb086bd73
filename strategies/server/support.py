"""Which of Flower's strategies, and of their users', can work from the mean of the replies."""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from flwr.server import LegacyContext, Server
from flwr.server.client_proxy import ClientProxy
from flwr.serverapp.strategy import Strategy

from ...crypto.common import ConfigError

_SINGLE = "it compares single clients' updates"
_TREES = "it joins single clients' trees"
_PRIVACY = (
    'Give SecureAggregation the inner strategy and privacy={"unit": "client", "epsilon": ..., '
    '"clip": ...}, which clips at the clients and adds the noise under the sum'
)
_SERVER_CLIPS = f"it clips each client's update at the server. {_PRIVACY}"
_COUNTS = f"it counts single replies for its noise. {_PRIVACY}"
# By name, so that one entry serves the Message API and the legacy API.
REFUSED = {
    **dict.fromkeys(("FedMedian", "FedTrimmedAvg", "Krum", "MultiKrum", "Bulyan"), _SINGLE),
    **dict.fromkeys(("FedXgbBagging", "FedXgbCyclic", "FedXgbNnAvg"), _TREES),
    "QFedAvg": "it weighs each update by its own loss and norm",
    "FaultTolerantFedAvg": "it counts single replies. Use FedAvg with min_clients",
    "DifferentialPrivacyServerSideFixedClipping": _SERVER_CLIPS,
    "DifferentialPrivacyServerSideAdaptiveClipping": _SERVER_CLIPS,
    "DifferentialPrivacyClientSideFixedClipping": _COUNTS,
    "DifferentialPrivacyClientSideAdaptiveClipping": _COUNTS,
    **dict.fromkeys(("DPFedAvgFixed", "DPFedAvgAdaptive"), _COUNTS),
}
_AGGREGATORS = ("aggregate_train", "aggregate_fit")
# All else of a strategy or a legacy server through which the replies pass.
_READERS = (
    *("start", "aggregate_evaluate", "fit", "fit_round", "evaluate_round"),
    *("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"),
    *("fit_metrics_aggregation_fn", "evaluate_metrics_aggregation_fn"),
)
# Code that names one of these orders the clients' values, and their mean is no stand-in for that.
_ORDERING = ("median", "quantile", "percentile", "trim_mean", "trimmed", "krum", "bulyan")
_TRUSTED = ("flwr", __name__.partition(".")[0])


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _own(holder: object, names: tuple[str, ...]) -> Iterator[Any]:
    """Those of these functions that the app has written, or borrowed from another strategy."""
    for place in (holder, *type(holder).__mro__):
        for function in filter(None, map(getattr(place, "__dict__", {}).get, names)):
            module = getattr(function if place is holder else place, "__module__", None)
            if inspect.ismethod(function) or _package(module) not in _TRUSTED:
                yield getattr(function, "__func__", function)


def _names(code: CodeType, scope: dict[str, Any], holder: object, depth: int) -> set[str]:
    """The names in this code, and in the functions of its own package that it calls."""
    names = set(code.co_names)
    for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
        names |= _names(inner, scope, holder, depth)
    for name in code.co_names:
        found = scope.get(name) or inspect.getattr_static(holder, name, None)
        if callable(called := getattr(found, "__func__", found)):
            names.add(str(getattr(called, "__name__", name)))  # It may be imported as another.
        home = _package(scope.get("__name__"))
        if depth and inspect.isfunction(called) and _package(called.__module__) == home:
            names |= _names(called.__code__, called.__globals__, holder, depth - 1)
    return names


def check_strategy(strategy: object) -> None:
    """Refuse by name a strategy that needs single updates."""
    theirs = [x.__name__ for x in type(strategy).__mro__ if _package(x.__module__) == "flwr"]
    reason = next((REFUSED[name] for name in theirs if name in REFUSED), None)
    for function in filter(inspect.isfunction, _own(strategy, _AGGREGATORS)):
        names = sorted(_names(function.__code__, function.__globals__, strategy, 3))
        if found := [name for name in names if any(word in name.lower() for word in _ORDERING)]:
            reason = reason or f"it calls {found[0]}, which needs single clients' updates"
    if reason:
        raise ConfigError(f"{type(strategy).__name__} cannot run on secure sums: {reason}.")
    if wrapped := vars(strategy).get("strategy"):
        check_strategy(wrapped)


def _reader(holder: object) -> str | None:
    for name in (*_AGGREGATORS, *_READERS):
        if any(_own(holder, (name,))):
            return f"{type(holder).__name__}'s {name}"
    wrapped = vars(holder).get("strategy")
    return _reader(wrapped) if wrapped else None


class Caller(NamedTuple):
    """Who has called a grid.

    No search of code finds every median. So `reader` names the app's own code that will get the
    reply, and is None only if all of it is known to be Flower's.
    """

    strategy: Any
    reader: str | None
    proxy: bool = False  # A legacy `ClientProxy`, which asks its one client.

    @classmethod
    def find(cls) -> "Caller":
        frame: FrameType | None = sys._getframe(1)
        loop, proxy = None, False
        while frame:
            holder, context = frame.f_locals.get("self"), frame.f_locals.get("context")
            if _package(frame.f_globals.get("__name__")) not in _TRUSTED:
                loop = "The app's own loop"
                if not isinstance(holder, Strategy) and "aggregate_train" in frame.f_code.co_names:
                    held = [x for x in frame.f_locals.values() if isinstance(x, Strategy)]
                    holder = held[0] if len(held) == 1 else holder
            proxy |= isinstance(holder, ClientProxy)
            if isinstance(holder, Strategy | Server):
                strategy = holder.strategy if isinstance(holder, Server) else holder
                return cls(strategy, _reader(holder) or loop, proxy)
            if isinstance(context, LegacyContext):  # In Flower's workflows.
                return cls(context.strategy, _reader(context.strategy) or loop, proxy)
            frame = frame.f_back
        return cls(None, "The app's own loop", proxy)
