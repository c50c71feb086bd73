"""Boosted trees, after Cheng et al., "SecureBoost: A Lossless Federated Learning Framework".

A tree is a row of arrays in heap order: node k has the children 2k + 1 and 2k + 2. The guest keeps
its shape and its leaves, and each party the columns and thresholds of its own splits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...crypto.common import MessageError
from ..common import Record
from .arbitration import Floats
from .histograms import FRACTION_BITS, Channel, Integers, check_integers, histogram, open_channel
from .party import GUEST, HOST, Arrays, Party, Steps
from .psi import pieces
from .table import HostColumns, PartyTable, aligned, log_loss, sigmoid

LEAF = -1  # In "owner", where the others are GUEST and HOST.
_UNIT = 2.0**FRACTION_BITS
_ENCRYPTING, _AGGREGATING = "encrypting gradients", "aggregating gradients"
_FINDING, _SPLITTING = "finding split", "splitting nodes"
_ENCRYPTING_SHARE = 0.7  # Of a tree's time, roughly, for the progress bar.


class Gradients(Record):
    pieces: list[object]  # From `Channel.hide`.


class HistogramRequest(Record):
    groups: np.ndarray  # For each row, the place of its node among those asked for, or -1.


class Histograms(Record):
    sums: object  # From `Channel.sum`.


class SplitRequest(Record):
    groups: np.ndarray
    splits: np.ndarray  # Each group's node, column and bin.


class Sides(Record):
    right: np.ndarray  # A bit for each row that is in a group.


class Arrivals(Record):
    """Which rows that are scored have come to one of the host's splits."""

    nodes: np.ndarray  # By tree and row. -1 for a row that is elsewhere.


class TreeEnd(Record):
    pass


@dataclass(frozen=True)
class SecureBoost:
    seed: int
    test_share: float
    lr: float
    l2: float
    depth: int
    bins: int
    min_hessian: float

    def program(self, table: PartyTable, party: Party) -> Steps[None]:
        features, labels = yield from aligned(party, table, self.seed, self.test_share)
        channel = yield from open_channel(party, len(features))
        with party.work("preparing features", "train"):
            side = (_Guest if party.index == GUEST else _Host)(self, party, channel, features)
        yield from side.run(labels)

    @staticmethod
    def logits(party: Party, features: Floats) -> Steps[Floats | None]:
        """Of rows that both parties have in the same order. Only the guest gets them."""
        model = party.model
        nodes = np.zeros((len(model["column"]), len(features)), np.int16)
        if party.index == HOST:
            while True:
                asked = yield from party.receive(GUEST, Arrivals, TreeEnd)
                if isinstance(asked, TreeEnd):
                    return None
                nodes = check_integers(asked.nodes, "nodes", nodes.shape)
                if nodes.max(initial=0) >= model["column"].shape[1]:
                    raise MessageError("malformed message: it names more nodes than a tree has")
                right = _goes_right(model, features, nodes, nodes >= 0)
                party.send(GUEST, Sides(np.packbits(right)))
        while ((owners := np.take_along_axis(model["owner"], nodes, 1)) != LEAF).any():
            if (here := owners == GUEST).any():
                right = _goes_right(model, features, nodes, here)
            else:  # Every row has gone as far as it can without the host.
                here = owners == HOST
                party.send(HOST, Arrivals(np.where(here, nodes, -1)))
                right = yield from _sides(party, int(here.sum()))
            nodes[here] = 2 * nodes[here] + 1 + right
        party.send(HOST, TreeEnd())
        return model["base"][0] + np.take_along_axis(model["value"], nodes, 1).sum(0)


def _goes_right(model: Arrays, features: Floats, nodes: Any, here: Any) -> Any:
    """For the trees and rows that are `here`, at this party's splits."""
    (trees, rows), at = np.nonzero(here), nodes[here]
    return ~(features[rows, model["column"][trees, at]] <= model["threshold"][trees, at])


def _sides(party: Party, count: int) -> Steps[Any]:
    sides = yield from party.receive(HOST, Sides)
    bitmap = check_integers(sides.right, "right", (-(-count // 8),))
    return np.unpackbits(bitmap.astype(np.uint8), count=count)


def _edges(column: Floats, bins: int) -> Floats:
    """Upper ends of the bins. A missing value falls beyond the last, and so always goes right."""
    present = column[np.isfinite(column)]
    edges = np.unique(present)
    if len(edges) >= bins:
        edges = np.unique(np.quantile(present, np.arange(1, bins) / bins, method="lower"))
    return edges


class _Side:
    def __init__(self, settings: SecureBoost, party: Party, channel: Channel, x: Floats) -> None:
        self._settings, self._party, self._channel = settings, party, channel
        self._edges = [_edges(column, settings.bins) for column in x.T]
        self._bins: Integers = np.empty(x.shape, np.int64)
        for place, edges in enumerate(self._edges):
            self._bins[:, place] = np.searchsorted(edges, x[:, place])
        self._nodes = 2 ** (settings.depth + 1) - 1

    def _new_tree(self, **fills: Any) -> None:
        model = self._party.model
        for name, fill in {"column": 0, "threshold": 0.0, **fills}.items():
            row = np.full((1, self._nodes), fill)
            model[name] = np.concatenate([model[name], row]) if name in model else row

    def _keys(self, groups: Integers) -> tuple[Integers, Integers]:
        """The rows that are in a group, and their bins, with each group's after the one before."""
        rows = np.flatnonzero(groups >= 0)
        return rows, self._bins[rows] + self._settings.bins * groups[rows, None]

    def _split(self, groups: Integers, splits: Integers) -> Any:
        """Keep each group's (node, column, bin), and say which of its rows go right."""
        model, rows = self._party.model, np.flatnonzero(groups >= 0)
        for node, column, bin_ in splits:
            model["column"][-1, node] = column
            model["threshold"][-1, node] = self._edges[column][bin_]
        return self._bins[rows, splits[groups[rows], 1]] > splits[groups[rows], 2]


class _Host(_Side):
    def run(self, labels: None) -> Steps[None]:
        party, count = self._party, len(self._bins)
        party.send(GUEST, HostColumns(len(self._edges)))
        while True:
            yield from party.pause()
            self._new_tree()
            gradients = yield from party.receive(GUEST, Gradients)
            with party.work(_AGGREGATING, "aggregate"):
                hidden = self._channel.gather(gradients.pieces)
            if len(hidden) != count:
                raise MessageError(f"malformed message: {len(hidden)} gradients for {count} rows")
            while True:
                request = yield from party.receive(GUEST, HistogramRequest, SplitRequest, TreeEnd)
                if isinstance(request, TreeEnd):
                    break
                groups = check_integers(request.groups, "groups", (count,))
                if isinstance(request, SplitRequest):
                    with party.work(_SPLITTING, "train"):
                        right = self._split(groups, self._checked(request, groups))
                        party.send(GUEST, Sides(np.packbits(right)))
                else:
                    with party.work(_AGGREGATING, "aggregate"):
                        party.send(GUEST, self._histograms(hidden, groups))

    def _histograms(self, hidden: Any, groups: Integers) -> Histograms:
        if not 0 <= groups.max() < self._nodes:
            raise MessageError("malformed message: it names more nodes than a tree has")
        rows, keys = self._keys(groups)
        length = self._settings.bins * (int(groups.max()) + 1)
        return Histograms(self._channel.sum(hidden[rows], keys, length))

    def _checked(self, request: SplitRequest, groups: Integers) -> Integers:
        splits = check_integers(request.splits, "splits", (int(groups.max()) + 1, 3))
        for node, column, bin_ in splits:
            known = 0 <= node < self._nodes and 0 <= column < len(self._edges)
            if not (known and 0 <= bin_ < len(self._edges[column])):
                raise MessageError("malformed message: it asks for a split that does not exist")
        return splits


class _Guest(_Side):
    def run(self, labels: Integers) -> Steps[None]:
        party, settings = self._party, self._settings
        self._host_columns = (yield from party.receive(HOST, HostColumns)).count
        party.model["base"] = np.log([labels.mean() / (1 - labels.mean())])
        logits = party.model.get("logits", np.full(len(labels), party.model["base"][0]))
        while True:
            yield from party.pause()
            self._new_tree(owner=LEAF, value=0.0)
            with party.work("computing gradients", "train"):
                chances = sigmoid(logits)
                pairs = np.column_stack([chances - labels, chances * (1 - chances)])
                pairs = np.rint(pairs * _UNIT).astype(np.int64)
            with party.work(_ENCRYPTING, "encrypt"):
                hidden = []
                for part in pieces(len(pairs), party):
                    hidden.append(self._channel.hide(pairs[part]))
                    party.on_progress(_ENCRYPTING_SHARE * part.stop / len(pairs))
                party.send(HOST, Gradients(hidden))
            leaves = yield from self._grow(pairs)
            party.send(HOST, TreeEnd())
            with party.work("computing leaves", "train"):
                g, h = histogram(pairs, leaves[:, None], self._nodes)[0].T / _UNIT
                party.model["value"][-1] = -settings.lr * g / (h + settings.l2)
                logits = party.model["logits"] = logits + party.model["value"][-1, leaves]
                party.metrics = {"loss": log_loss(logits, labels) / len(labels)}

    def _grow(self, pairs: Integers) -> Steps[Integers]:
        """Each row's leaf."""
        party, depth, own_columns = self._party, self._settings.depth, len(self._edges)
        nodes, asked, parents = np.zeros(len(pairs), np.int64), [0], {}
        for level in range(1, depth + 1):
            sums = yield from self._sums(pairs, nodes, asked)
            with party.work(_FINDING, "train"):
                # Only the smaller child was summed. Its sibling has the rest of the parent's.
                for node in asked if parents else ():
                    sums[node + (1 if node % 2 else -1)] = parents[(node - 1) // 2] - sums[node]
                splits: tuple[list[Any], list[Any]] = [], []
                for node in sorted(sums):
                    if best := self._best(sums[node]):
                        owner = HOST if best[0] >= own_columns else GUEST
                        splits[owner].append((node, best[0] - own_columns * owner, best[1]))
                        party.model["owner"][-1, node] = owner
            for owner in (GUEST, HOST):
                if splits[owner]:
                    yield from self._descend(nodes, owner, np.array(splits[owner]))
            sizes, parents = np.bincount(nodes, minlength=self._nodes), sums
            lefts = sorted(2 * split[0] + 1 for split in [*splits[GUEST], *splits[HOST]])
            asked = [left + int(sizes[left + 1] < sizes[left]) for left in lefts]
            party.on_progress(_ENCRYPTING_SHARE + (1 - _ENCRYPTING_SHARE) * level / depth)
            if not asked:
                break
        return nodes

    def _groups(self, nodes: Integers, chosen: Any) -> Any:
        """For each row, the place of its node among the chosen ones, or -1."""
        places = np.full(self._nodes, -1, np.min_scalar_type(-self._nodes))
        places[chosen] = np.arange(len(chosen))
        return places[nodes]

    def _sums(self, pairs: Integers, nodes: Integers, asked: list[int]) -> Steps[dict[int, Any]]:
        """Each node's histograms: the guest's columns, then the host's."""
        party, groups = self._party, self._groups(nodes, asked)
        length = self._settings.bins * len(asked)
        party.send(HOST, HistogramRequest(groups))
        with party.work(_AGGREGATING, "train"):
            rows, keys = self._keys(groups.astype(np.int64))
            own = histogram(pairs[rows], keys, length)
        host = yield from party.receive(HOST, Histograms)
        with party.work(_FINDING, "decrypt"):
            both = np.concatenate([own, self._channel.open(host.sums, self._host_columns, length)])
        return dict(zip(asked, np.split(both, len(asked), axis=1), strict=True))

    def _best(self, sums: Integers) -> tuple[int, int] | None:
        """The column and the last bin on the left, if any split lowers the loss."""
        left, settings = np.cumsum(sums, axis=1) / _UNIT, self._settings
        whole = left[:, -1:]
        right = whole - left

        def score(side: Floats) -> Floats:
            return side[..., 0] ** 2 / (side[..., 1] + settings.l2)

        allowed = np.minimum(left, right)[..., 1] >= settings.min_hessian
        gains = np.where(allowed, score(left) + score(right) - score(whole), 0)
        return divmod(int(gains.argmax()), settings.bins) if gains.max() > 1e-9 else None

    def _descend(self, nodes: Integers, owner: int, splits: Integers) -> Steps[None]:
        party, groups = self._party, self._groups(nodes, splits[:, 0])
        rows = np.flatnonzero(groups >= 0)
        if owner == HOST:
            party.send(HOST, SplitRequest(groups, splits))
            right = yield from _sides(party, len(rows))
        else:
            with party.work(_SPLITTING, "train"):
                right = self._split(groups, splits)
        nodes[rows] = 2 * nodes[rows] + 1 + right
