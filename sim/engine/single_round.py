"""One round of the whole protocol on given updates, with no training."""

import secrets
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...crypto.common import InputError
from ...strategies.common import check_number, check_whole
from ...strategies.interface import (
    PublicParameters,
    Scheme,
    Transform,
    breaches,
    check_terms,
    privacy_spent,
)
from ...strategies.model import Layout, Optimizer
from ...strategies.privacy import Privacy
from ...strategies.protocol import Model, registry
from ...strategies.server import check_security, check_transforms
from ...strategies.transforms import NoisyCodec
from ...tasks.interface import Arrays, Trained
from ..common import importable_here
from ..cost import Figures, with_total
from .clipping import unasked_clipping
from .simulation import RoundResult, Simulation, When

_BARE = "update"


@dataclass(frozen=True)
class SecureMean:
    """Bytes are for one client, and leave set-up out."""

    value: Any
    clipped: int | None  # None under privacy, which withholds the count.
    upload_bytes: float
    download_bytes: float
    seconds: dict[str, float] = field(repr=False)
    insecure: list[str]
    privacy: dict[str, Any] | None = None


def secure_mean(
    updates: Iterable[ArrayLike | Mapping[str, ArrayLike]],
    scheme: str | Mapping[str, Any] = "flashe",
    weights: Iterable[float] | None = None,
    drop: Iterable[int] = (),
    *,
    min_clients: int = 3,
    insecure: bool = False,
    seed: int | None = None,
    sparsity: float = 0.0,
    sparsity_warmup: int = 0,
    min_per_coordinate: int = 1,
    transforms: Iterable[Transform] = (),
    privacy: Mapping[str, Any] | None = None,
    **settings: Any,
) -> SecureMean:
    """The weighted mean of the clients' updates, computed under a scheme.

    Args:
        updates: For each client, an array or a dict of arrays. A dict keeps its dtypes, so its
            integer tensors are rounded. A bare integer array gives a float64 mean.
        scheme: A name from `blindsum list`, "module.Class", or a mapping of `name` and settings.
        weights: One for each client. A client of weight 0 takes no part.
        drop: The clients that vanish after set-up, by position.
        min_clients: The smallest number of clients whose sum may be opened.
        insecure: Allow parameters below today's minimum.
        seed: Fixes the stochastic rounding, and never a key.
        sparsity, sparsity_warmup, min_per_coordinate: As in the first round of a run.
        transforms: Stages between each client's update and the scheme.
        privacy: A mapping of `unit` ("client"), `epsilon`, `delta`, `clip`, `honest` and `noise`.
            The mean is then of clipped updates with equal weights, and has noise.
        settings: The scheme's own settings, such as `bits`.

    Raises:
        ValueError: The input is bad. The message names the cause.
    """
    importable_here()
    chosen = registry.build(scheme, settings)
    given = _listed("updates", updates)
    if not given:
        raise InputError("updates is empty: it needs an array or a dict of arrays for each client.")
    tensors = [_tensors(client, update) for client, update in enumerate(given)]
    shares = [1.0] * len(given) if weights is None else _listed("weights", weights)
    if len(shares) != len(given):
        raise InputError(f"There are {len(shares)} weights for {len(given)} updates.")
    for client, share in enumerate(shares):
        check_number(f"weights[{client}]", share, "[0, inf)")
    gone = _listed("drop", drop)
    for client in gone:
        check_whole("Each entry of drop", client, 0, len(given) - 1)
    absent = {*gone, *(client for client, share in enumerate(shares) if not share)}

    seed = secrets.randbits(63) if seed is None else seed
    terms = PublicParameters(
        _layout(tensors),
        len(given),
        min_clients,
        Optimizer(),
        seed,
        sparsity,
        sparsity_warmup,
        min_per_coordinate,
    )
    if wanted := Privacy.of(_of_clients(privacy)):
        terms = terms._with_privacy(wanted.calibrated(1, max(len(given) - len(absent), 1)))
        _check_private(chosen, terms, [x for n, x in enumerate(shares) if n not in absent])
    if len(given) - len(absent) < min_clients:
        raise InputError(
            f"{len(given) - len(absent)} client(s) take part, and min_clients is {min_clients}."
        )
    check_security(chosen, terms, insecure)
    model, notes, figures = one_round(
        chosen, terms, tensors, shares, absent, True, check_transforms(transforms)
    )
    if clipping := unasked_clipping(chosen, notes.get("clipped", 0)):
        warnings.warn(clipping, RuntimeWarning, stacklevel=2)
    value = {name: array.copy() for name, array in model.arrays.items()}
    return SecureMean(
        value if isinstance(given[0], Mapping) else value[_BARE],
        None if wanted else int(notes.get("clipped", 0)),
        figures["upload_bytes"],
        figures["download_bytes"],
        figures["seconds"],
        breaches(chosen, terms),
        privacy_spent(chosen, terms, 1),
    )


def _of_clients(privacy: Any) -> Any:
    if isinstance(privacy, Mapping) and privacy.get("unit") == "row":
        raise InputError('secure_mean sees no rows, so privacy needs the unit "client".')
    return privacy


def _check_private(scheme: Scheme, terms: PublicParameters, weights: Sequence[float]) -> None:
    """`weights` are those of the clients that take part."""
    assert terms.privacy
    if len(set(weights)) > 1:
        raise InputError("privacy withholds weights, so all clients count the same. Give none.")
    if len(weights) < terms.privacy.shares:
        raise InputError(
            f"{len(weights)} client(s) take part, and privacy.honest is {terms.privacy.honest}, "
            "so their sum has too little noise to be opened."
        )
    check_terms(scheme, terms)
    NoisyCodec.of(scheme, terms, terms.clients).check()
    if names := ", ".join(repr(tensor.name) for tensor in terms.layout.tensors if tensor.buffer):
        text = f"privacy withholds buffers and integer tensors, so the mean has zeros for {names}."
        warnings.warn(text, RuntimeWarning, stacklevel=3)


def one_round(
    scheme: Scheme,
    terms: PublicParameters,
    updates: Sequence[Arrays],
    weights: Sequence[float],
    absent: Collection[int] = (),
    partial: bool = False,
    transforms: Sequence[Transform] = (),
) -> tuple[Model, dict[str, float], Figures]:
    """One round from a model of zeros: the mean, what was noted on the way, and the costs.

    A rejected reply is an error, unless the mean may be `partial`.
    """
    check_terms(scheme, terms)

    def train(_: Arrays, client: int, __: int) -> Trained:
        echo = terms.privacy.row_settings if terms.privacy else {}  # A sample's cost may be asked.
        return Trained(updates[client], float(weights[client]), echo)

    def check(result: RoundResult) -> None:
        for rejection in result.rejected:
            text = f"The server rejected {rejection['party']}: {rejection['reason']}"
            if not partial:
                raise InputError(text)
            warnings.warn(text, RuntimeWarning, stacklevel=5)
        if result.report is None:
            raise InputError(f"The round was skipped: {result.outcome.skipped}.")
        results.append((result, result.report.notes))

    results: list[tuple[RoundResult, dict[str, float]]] = []
    simulation = Simulation(scheme, terms, train, terms.clients, True, transforms=transforms)
    gone: dict[int, When] = dict.fromkeys(absent, "absent")
    simulation.run(Model.zeros(terms.layout), range(1, 2), check, lambda _: gone)
    ((result, notes),), setup = results, simulation.setup
    assert result.closing
    summed = result.outcome.summed
    figures = with_total(result.with_delivery.figures(len(summed), summed))
    overall = (setup + result.usage + result.closing).overall()
    more = {"setup": setup.overall(), "overall": overall, "exchanges": result.exchanges}
    return simulation.model, notes, figures | more


def count_exchanges(scheme: Scheme, terms: PublicParameters) -> int:
    """Those with the clients in an undisturbed round. Only a round shows it, so a tiny one runs."""
    update = {_BARE: np.linspace(-0.1, 0.1, 32, dtype=np.float32)}
    terms = replace(terms, layout=Layout.of(update), optimizer=Optimizer())
    terms = replace(terms, projected=scheme.block(terms) is not None)
    return one_round(scheme, terms, [update] * terms.clients, [1.0] * terms.clients)[2]["exchanges"]


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        raise InputError(f"{name} must be a list, not {type(values).__name__}.")
    return [x.item() if getattr(x, "ndim", 1) == 0 and name != "updates" else x for x in values]


def _tensors(client: int, update: Any) -> Arrays:
    named = update if isinstance(update, Mapping) else {_BARE: update}
    arrays = {}
    for name, value in named.items():
        try:
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        except (ValueError, TypeError) as error:
            raise InputError(f"client {client}: tensor {name!r} is no array: {error}") from None
        if not isinstance(name, str) or array.dtype.kind not in "biuf":
            raise InputError(f"client {client}: tensor {name!r} needs a text name and real numbers")
        arrays[name] = array if named is update or array.dtype.kind == "f" else array.astype(float)
    return arrays


def _layout(updates: list[Arrays]) -> Layout:
    """The first client's tensors, each in a dtype that holds every client's."""
    layout = Layout.of(updates[0])
    for client, update in enumerate(updates):
        try:
            layout.check(update)
        except InputError as error:
            raise InputError(f"client {client}: {error}, unlike client 0's") from None
    widest = [np.result_type(*{u[t.name].dtype for u in updates}).name for t in layout.tensors]
    return replace(
        layout,
        tensors=tuple(t._replace(dtype=d) for t, d in zip(layout.tensors, widest, strict=True)),
    )
