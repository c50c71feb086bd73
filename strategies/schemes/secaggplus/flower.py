"""Runs Flower's SecAgg+ workflow and mod as they are, on packets in place of Flower's network."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, Metadata, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.client.mod.secure_aggregation.secaggplus_mod import SecAggPlusState
from flwr.common import (
    Code,
    FitIns,
    FitRes,
    Parameters,
    Status,
    bytes_to_ndarray,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.common.secure_aggregation.crypto.shamir import combine_shares
from flwr.common.secure_aggregation.crypto.symmetric_encryption import generate_shared_key
from flwr.common.secure_aggregation.quantization import dequantize
from flwr.common.secure_aggregation.secaggplus_constants import (
    RECORD_KEY_CONFIGS,
    RECORD_KEY_STATE,
    Key,
    Stage,
)
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen
from flwr.compat.common.recorddict_compat import fitres_to_recorddict
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD
from flwr.server.workflow.constant import Key as WorkflowKey
from flwr.serverapp import Grid
from flwr.supercore.primitives.asymmetric import bytes_to_private_key, bytes_to_public_key

from ....crypto.encoding import Floats
from ...scheme import (
    MessageError,
    Packet,
    Round,
    SkippedError,
    take,
)

_FIRST_NODE = 100  # Flower keeps the lowest ids for itself.
# The lists in each stage's reply, which have one length, and the type of their entries.
_LISTS: dict[str, dict[str, type]] = {
    Stage.SHARE_KEYS: {Key.DESTINATION_LIST: int, Key.CIPHERTEXT_LIST: bytes},
    Stage.COLLECT_MASKED_VECTORS: {Key.MASKED_PARAMETERS: bytes},
    Stage.UNMASK: {Key.NODE_ID_LIST: int, Key.SHARE_LIST: bytes},
}


@contextmanager
def _contained(*stream: int) -> Iterator[None]:
    """Seed the global generators that Flower uses for rounding and for its graph, and mute its log.

    Its keys and masks do not come from them.
    """
    logger = logging.getLogger("flwr")
    level, python, numpy = logger.level, random.getstate(), np.random.get_state()
    seed = int(np.random.SeedSequence(stream).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    logger.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
        random.setstate(python)
        np.random.set_state(numpy)


def _fit_result(arrays: Sequence[Floats], weight: float) -> RecordDict:
    parameters = ndarrays_to_parameters(list(arrays))
    return fitres_to_recorddict(
        FitRes(Status(Code.OK, ""), parameters, cast(int, weight), {}), False
    )


def answer(
    request: Packet, notes: Packet, slot: int, values: Floats, weight: float, stream: Sequence[int]
) -> Packet:
    """The mod's reply to one stage. Its state lives in `notes`."""
    node = _FIRST_NODE + slot
    state = RecordDict({RECORD_KEY_STATE: ConfigRecord(notes.get("state", {}))})
    context = Context(0, node, {}, state, {})
    metadata = Metadata(0, "", 1, node, "", "", time.time(), 3600, "train")

    def fit(message: Message, _: Context) -> Message:
        return Message(_fit_result([values], weight), reply_to=message)

    try:
        content = RecordDict({RECORD_KEY_CONFIGS: ConfigRecord(request)})
        message = Message(content=content, metadata=metadata)  # pyright: ignore[reportCallIssue]
        with _contained(*stream):
            reply = secaggplus_mod(message, context, fit)
    except (LookupError, TypeError, ValueError) as error:
        raise MessageError(f"SecAgg+ refused the request ({type(error).__name__})") from None
    notes["state"] = dict(context.state.config_records[RECORD_KEY_STATE])
    return dict(reply.content.config_records[RECORD_KEY_CONFIGS])


def _group_sizes(neighbours: Mapping[int, set[int]], slots: Iterable[int]) -> Iterator[int]:
    """Of the connected components of the graph among these clients."""
    unseen = set(slots)
    while unseen:
        group = [unseen.pop()]
        for slot in group:
            group += neighbours[slot] & unseen
            unseen -= neighbours[slot]
        yield len(group)


class _Tunnel(Grid):
    """Each `send_and_receive` is one `Round.ask`."""

    def __init__(self, round_: Round, on_upload: Callable[[int, Packet], None]) -> None:
        self._round, self._on_upload = round_, on_upload
        self._neighbours: dict[int, set[int]] = {}

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        sent = {message.metadata.dst_node_id - _FIRST_NODE: message for message in messages}
        bodies = {s: dict(m.content.config_records[RECORD_KEY_CONFIGS]) for s, m in sent.items()}
        stage, replies = str(next(iter(bodies.values()))[Key.STAGE]), []
        upload = stage == Stage.COLLECT_MASKED_VECTORS

        def absorb(slot: int, reply: Packet) -> None:
            fields = self._checked(stage, take(reply, "flower", dict))
            if upload:
                self._on_upload(slot, reply)
            content = _fit_result([], 1) if upload else RecordDict()
            content[RECORD_KEY_CONFIGS] = ConfigRecord(fields)
            replies.append(Message(content, reply_to=sent[slot]))

        self._round.ask(bodies.__getitem__, absorb, upload=upload)
        # The workflow would go on, and later ask for shares of keys that were never shared.
        if stage in (Stage.SETUP, Stage.SHARE_KEYS) and len(replies) < len(sent):
            raise SkippedError("a client left while SecAgg+ was sharing keys")
        if stage == Stage.SHARE_KEYS:
            for slot, body in bodies.items():
                self._neighbours[slot] = {int(key) - _FIRST_NODE for key in body if key.isdigit()}
        if upload:
            self._check_groups()
        return replies

    def _check_groups(self) -> None:
        """Masks cancel within each group that dropouts leave, so unmasking opens each one's sum."""
        least = self._round.terms.min_clients
        if (size := min(_group_sizes(self._neighbours, self._round.slots))) < least:
            raise SkippedError(
                f"dropouts cut a group of {size} client(s) off from the rest of SecAgg+'s graph, "
                f"and min_clients is {least}"
            )

    def _checked(self, stage: str, reply: Packet) -> Packet:
        """The workflow trusts what it gets: NumPy would broadcast a short vector into the sum."""
        if stage == Stage.SETUP:
            return {key: take(reply, key, bytes) for key in (Key.PUBLIC_KEY_1, Key.PUBLIC_KEY_2)}
        fields = {key: take(reply, key, list) for key in _LISTS[stage]}
        typed = all(type(x) is kind for key, kind in _LISTS[stage].items() for x in fields[key])
        if not typed or len({len(items) for items in fields.values()}) > 1:
            raise MessageError(f"malformed message in SecAgg+'s stage {stage!r}")
        if stage == Stage.COLLECT_MASKED_VECTORS:
            try:
                found = [(a.shape, a.dtype) for a in map(bytes_to_ndarray, *fields.values())]
            except (ValueError, EOFError, MemoryError):
                found = []
            if found != [((1,), np.int64), ((self._round.terms.layout.count,), np.int64)]:
                raise MessageError("short or malformed masked vector")
        return fields

    def _unused(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("The workflow uses send_and_receive alone.")

    set_run = create_message = get_node_ids = push_messages = pull_messages = _unused
    run = property(_unused)  # pyright: ignore[reportIncompatibleMethodOverride]


class _Everyone(FedAvg):
    """Asks the turn's clients, which have the model already, and keeps the unmasked mean."""

    def __init__(self, grid: Grid, slots: Sequence[int]) -> None:
        super().__init__()
        self._proxies = [GridClientProxy(_FIRST_NODE + slot, grid, 0) for slot in slots]
        self.mean: Floats | None = None

    def configure_fit(self, *args: Any, **kwargs: Any) -> Any:
        return [(proxy, FitIns(Parameters([], ""), {})) for proxy in self._proxies]

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        (self.mean,) = parameters_to_ndarrays(results[0][1].parameters)
        return None, {}


def aggregate(round_: Round, on_upload: Callable[[int, Packet], None], **settings: Any) -> Floats:
    """The workflow's four stages, and the mean that it finds."""
    grid = _Tunnel(round_, on_upload)
    strategy, number = _Everyone(grid, round_.slots), round_.turn.round
    state = RecordDict()
    state[MAIN_CONFIGS_RECORD] = ConfigRecord({WorkflowKey.CURRENT_ROUND: number})
    state[MAIN_PARAMS_RECORD] = ArrayRecord()
    context = LegacyContext(Context(0, 1, {}, state, {}), strategy=strategy)
    with _contained(round_.terms.seed, number):
        SecAggPlusWorkflow(**settings)(grid, context)
    if strategy.mean is None:
        raise SkippedError("too many of one client's neighbours dropped out for SecAgg+ to unmask")
    return strategy.mean


def unmask_one(round_: Round, states: Iterable[Packet]) -> Floats | None:
    """For an audit: a client's update, if enough neighbours give up their shares of its secrets."""
    stages: list[dict[int, Packet]] = [{}, {}, {}, {}]  # The report, then Flower's first three.
    for replies in stages:
        round_.ask({}, replies.__setitem__, upload=replies is stages[-1])
    _, keys, shared, ((slot, upload),) = *stages[:-1], stages[-1].items()
    node, held = _FIRST_NODE + slot, [SecAggPlusState(**state) for state in states]
    held = [state for state in held if node in state.sk1_share_dict]
    if not held or len(held) < held[0].threshold:
        return None
    words = [bytes_to_ndarray(part) for part in upload["flower"][Key.MASKED_PARAMETERS]]
    secret = bytes_to_private_key(combine_shares([state.sk1_share_dict[node] for state in held]))
    seeds = [(1, combine_shares([state.rd_seed_share_dict[node] for state in held]))]
    for other in shared[slot]["flower"][Key.DESTINATION_LIST]:
        public = bytes_to_public_key(keys[other - _FIRST_NODE]["flower"][Key.PUBLIC_KEY_1])
        seeds.append((1 if node > other else -1, generate_shared_key(secret, public)))
    settings = held[0]
    for sign, seed in seeds:
        masks = pseudo_rand_gen(seed, settings.mod_range, [part.shape for part in words])
        words = [
            (x - sign * mask) % settings.mod_range for x, mask in zip(words, masks, strict=True)
        ]
    (values,) = dequantize(words[1:], settings.clipping_range, settings.target_range)
    return values * settings.target_range / words[0]
