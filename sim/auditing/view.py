"""What a coalition has seen and holds, and what it can read with that alone."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from flwr.app import RecordDict
from scipy.stats import binom

from ...crypto.common import KEY_BYTES, MessageError
from ...crypto.encoding import Floats, Ring, join, split, tensors
from ...strategies.common import Packet, as_packet, from_bitmap, read
from ...strategies.interface import Mean, PartyContext, RoundId, SkippedError
from ...strategies.model import Arrays
from ...strategies.node import NodeStateStore, Participant
from ...strategies.protocol import Model, News, SessionConfig, StoredModel
from ...strategies.transforms import NoisyCodec
from ..conformance import Exchange, fields
from ..engine import flower, quiet
from .replay import Replay, without_safeguards

_FALSE_ALARM = 1e-9  # The chance, at most, that a masked upload is taken for a clear one.


class Reading(NamedTuple):
    """An update, or a mean of updates, as a coalition reads it.

    Attributes:
        arrays: The change in each tensor.
        clients: Whose updates are in it.
        to_scale: If false, each tensor lacks a positive factor of its own.
    """

    arrays: Arrays
    clients: list[int]
    to_scale: bool = True


@dataclass(frozen=True, repr=False)
class View:
    """All that some parties have together. Its methods use no other party's keys or update.

    Attributes:
        server: Whether the server is among them. It relays every message.
        messages: Each exchange that they saw, with its `party`, `request` and `reply`.
        states: By party, its Flower state after each of its exchanges. That holds its keys.
    """

    server: bool
    messages: Sequence[Exchange]
    states: Mapping[int, Sequence[RecordDict]]
    _session: SessionConfig
    # By round and client: the coalition's own updates, and the weight of each client in the sum.
    _own: Mapping[int, Mapping[int, Floats]] = field(default_factory=dict)
    _weights: Mapping[int, Mapping[int, float]] = field(default_factory=dict)

    def read_update(self, client: int, round: int = 1) -> Reading | None:
        """One client's update in a round, or None if these parties cannot open it."""
        if client not in self._summed(round):
            raise ValueError(f"Client {client!r} is not in the sum of round {round}.")
        if (mean := self._open([client], round)) is not None:
            return self._reading(mean.values, [client])
        return self._unmasked([client], round)

    def read_mean(self, round: int = 1) -> Reading | None:
        """The mean of a round's updates, or None if these parties cannot open it.

        They take their own updates out of it, unless noise, a transform or an optimiser's step is
        in the way. For that they are granted every client's weight.
        """
        clients, terms = self._summed(round), self._session.terms
        mean = self._open(clients, round) or self._step(round)
        if mean is None:
            return self._unmasked(clients, round)
        weights, own = self._weights[round], self._own[round]
        others = [client for client in clients if client not in own]
        stepped = mean.stepped and terms.optimizer.name != "fedavg"
        if stepped or terms.privacy or self._session.pipeline(terms) or not others:
            return self._reading(mean.values, clients)
        total = mean.values * np.float64(sum(weights.values()))
        total -= sum(weights[client] * values for client, values in own.items())
        return self._reading(total / sum(weights[client] for client in others), others)

    def _summed(self, round_: int) -> list[int]:
        if not self._weights.get(round_):
            raise ValueError(f"The recording has no sum of round {round_!r}.")
        return sorted(self._weights[round_])

    def _reading(self, values: Floats, clients: list[int], to_scale: bool = True) -> Reading:
        layout = self._session.terms.layout
        parts = zip(layout.flat, tensors(values.astype(layout.dtype), layout.sizes), strict=True)
        return Reading({t.name: part.reshape(t.shape) for t, part in parts}, clients, to_scale)

    @cached_property
    def _requests(self) -> list[tuple[int, Packet]]:
        return [(exchange.party, exchange.asked) for exchange in self.messages]

    @cached_property
    def _dealt(self) -> Packet:
        return next((x.answer for x in self.messages if x.asked["do"] == "deal"), {})

    def _store(self, party: int) -> NodeStateStore | None:
        """A fork of the party's state as it got its keys."""
        stores = (NodeStateStore(RecordDict(dict(state))) for state in self.states[party])
        return next((store for store in stores if store.get("seat")), None)

    def _participant(self, store: NodeStateStore) -> Participant:
        return Participant(store, store.progress(), tuple(map(type, self._session.transforms)))

    def _seats(self, round_: int) -> Iterator[tuple[int, PartyContext]]:
        """Each party's keys, with the last notes that it kept in this round."""
        for party, states in self.states.items():
            if store := self._store(party):
                kept = (x for x in map(NodeStateStore, reversed(states)) if x.get("pending"))
                last = next((x for x in kept if x.progress().stepped[0] == round_), None)
                notes = last.get("pending")["notes"] if last else {}
                yield party, replace(self._participant(store).seat, notes=notes)

    def _key_holder(self, after: int) -> Participant | None:
        """A client with the shared key, or the dealer in one's place, that is at this round."""
        roles, scheme = self._session.roles, self._session.scheme
        able = [party for party in sorted(self.states) if roles[party] in ("client", scheme.dealer)]
        initial = next((asked["model"] for _, asked in self._requests if asked.get("model")), None)
        if not (scheme.clients_open and initial and able and (store := self._store(able[0]))):
            return None
        if roles[party := able[0]] != "client":
            # Both ends of a channel agree the same key, so the dealer opens what it sealed.
            seat = self._participant(store).seat
            seat = replace(seat, party=0, peers={party: seat.peers[0]})
            keys = seat.unseal(party, self._dealt["sealed"][0], b"keys 0")
            dealt = {"party": 0, "group_key": keys[:KEY_BYTES], "secret": keys[KEY_BYTES:]}
            store.put("seat", store.get("seat") | dealt)
        holder = self._participant(store)
        holder.model.start_from(read(initial, StoredModel))
        sums = {entry.turn: entry for news in self._news for entry in news.sums or ()}
        holder.model.catch_up(News(sums=[sums[x] for x in sorted(sums) if x.round <= after]))
        return holder

    @cached_property
    def _news(self) -> list[News]:
        return [read(asked["news"], News) for _, asked in self._requests if asked.get("news")]

    def _model(self, after: int) -> Model | None:
        if self._session.scheme.clients_open:
            with suppress(MessageError):  # A client by itself may have missed a sum.
                return (holder := self._key_holder(after)) and holder.model.current()
        sent = [news.model for news in self._news if news.model and news.model.version <= after]
        return Model.restore(self._session.terms.layout, sent[-1]) if sent else None

    def _step(self, round_: int) -> Mean | None:
        """The difference of the models before and after a round."""
        before, after = self._model(round_ - 1), self._model(round_)
        took_part = self.server or self._own[round_]
        if not (before and after and after.version == round_ and took_part):
            return None
        return Mean(after.layout.difference(after.arrays, before.arrays)[0], [], stepped=True)

    def _open(self, clients: Sequence[int], round_: int) -> Mean | None:
        """What the scheme itself would open, had only these clients' uploads arrived."""
        scheme, turn = self._session.scheme, RoundId(round_, "train", self._session.attempt)
        holder = self._key_holder(round_ - 1) if self.server else None
        if not self.server or (scheme.clients_open and not holder):
            return None
        seats = dict(self._seats(round_)) if len(clients) == 1 else {}
        replay = Replay(self._session, self.messages, clients, seats)
        with without_safeguards(), quiet(logging.CRITICAL), flower.as_server(1):
            recorded = Replay(self._session, self.messages, clients, {}, any_request=True)
            if seats and (mean := scheme._open_upload(recorded.round(turn), seats)):
                return mean
            with closing(scheme.aggregator(replay.terms, self._dealt.get("public", b""))) as server:
                try:
                    server.setup(replay.round(turn._replace(round=0)))
                    result = server.collect(live := replay.round(turn))
                except SkippedError:  # It needs an answer that no honest party gave.
                    return None
            if isinstance(result, Mean):
                return result
            assert holder
            first = next(asked for _, asked in self._requests if asked.get("turn") == list(turn))
            transcript = holder.model.transcript(turn, first["witnesses"], live.transcript)
            seat = replace(holder.seat, terms=replay.terms, transcript=transcript)
            return scheme.client(seat, turn).open(as_packet(result), clients)

    def _upload(self, client: int, round_: int) -> tuple[Packet, list[bytes]]:
        """The request for a client's upload, and the fields of its reply, longest first."""
        for exchange, (party, asked) in zip(self.messages, self._requests, strict=True):
            if party == client and asked.get("upload") and asked["turn"][0] == round_:
                parts = map(bytes, fields(exchange.answer["body"]).values())
                return asked["body"], sorted(parts, key=len, reverse=True)
        return {}, []

    def _is_clear(self, shares: Floats) -> bool:
        """From integers as shares of their ring. A mask leaves a quarter of them within an eighth.

        A few masked values can look clear, so chance must be ruled out unless the scheme admits it.
        """
        small = np.count_nonzero(np.abs(shares) < 1 / 8)
        admitted = self._session.scheme.threat_model().accomplices == 0
        beyond_chance = binom.sf(small - 1, len(shares), 1 / 4) < _FALSE_ALARM
        return bool(2 * small >= len(shares) and (admitted or beyond_chance))

    def _unmasked(self, clients: list[int], round_: int) -> Reading | None:
        """The uploads' sum, if they are a codec's integers with no mask on them."""
        scheme, terms = self._session.scheme, self._session.terms
        plan = self._upload(clients[0], round_)[0]
        invited = len(from_bitmap(plan.get("invited", b""), terms.clients))
        if not (width := invited and scheme.sum_bits(invited)):
            return None
        ring, total = Ring(width, terms.layout.count), np.zeros(terms.layout.count, np.int64)
        for client in clients:
            fitting = (data for data in self._upload(client, round_)[1] if len(data) == ring.size)
            vectors = (join(map(ring.centre, ring.unpack(data))) for data in fitting)
            clear = [x for x in vectors if self._is_clear(x / 2.0**width)]
            if not clear:
                return None
            total += clear[0]
        if not terms.privacy:
            return self._reading(total.astype(np.float64), clients, to_scale=False)
        codec, turn = NoisyCodec.of(scheme, terms, invited), RoundId(round_, "train", 0)
        with without_safeguards():
            return self._reading(codec.decode(split(total), len(clients), turn, None), clients)

    def _ciphertext(self, client: int, round_: int) -> Reading:
        """An upload's bytes as if they were an update, for a coalition that opens nothing."""
        data = np.frombuffer(self._upload(client, round_)[1][0], np.int8)
        values = np.resize(data, self._session.terms.layout.count)
        return self._reading(values.astype(np.float64), [client], to_scale=False)
