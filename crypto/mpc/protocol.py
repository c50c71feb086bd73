"""The dealer, the servers and the coordinator, which share nothing but bytes."""

import hashlib
import math
import secrets
import struct
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ..aes import SEED_BYTES, Stream
from ..common import ConfigError, MessageError, check_number, check_whole
from .party import DealerParty, Opening, Program, ServerParty, ShareParty, Words


class Computation(Protocol):
    """A computation. Its fields are public, and every party builds it from the same values."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def words(self) -> int:
        """The length of a server's share."""
        ...

    @property
    def outputs(self) -> int:
        """The words of the last opening."""
        ...

    def state_words(self, rounds: int) -> int:
        """The length of the state after so many rounds, unless that leaves no room for another."""
        ...

    def program(
        self, party: ShareParty, total: Words, state: Words
    ) -> Program[tuple[Words, Words]]:
        """From shares of the clients' sum and of the state, those of the step and the new state."""
        ...

    def noise_units(self) -> np.ndarray:
        """What a noise of 1 adds to each word of the step."""
        ...

    def decode(self, opened: Words, rate: float) -> np.ndarray:
        """The step, from its opened words."""
        ...


_FORMAT = b"SHR\x01"
_LAYOUT = struct.Struct("<4sHHHHI16s16sQQ")
_MATERIAL, _STATE, _ANSWER, _OPENED = range(4)
_KINDS = ["the dealer's material", "an optimiser's state", "a server's answer", "an opening"]
_START = struct.Struct(f"<dd{SEED_BYTES}s")  # Rate, noise, the seed of the noise.
_TAIL = 8.6  # No normal sample that is made from 53 bits is greater.


class _Header(NamedTuple):
    kind: int
    last: int
    server: int
    servers: int
    turn: int  # The exchange, or in a state the rounds so far.
    job: bytes  # A digest of the job and, except in a state, of the nonce.
    session: bytes  # A digest of the dealer's draw and of the states that came before.
    added: int  # Bytes of the body that add as words, then bytes that XOR.
    xored: int

    def pack(self, *parts: Any) -> bytes:
        return b"".join([_LAYOUT.pack(_FORMAT, *self), *parts])


def _unpack(kind: int, payload: bytes) -> tuple[_Header, memoryview]:
    if len(payload) < _LAYOUT.size:
        raise MessageError(f"{len(payload)} bytes are too short for {_KINDS[kind]}.")
    version, *values = _LAYOUT.unpack_from(payload)
    header, body = _Header(*values), memoryview(payload)[_LAYOUT.size :]
    if version != _FORMAT or header.kind != kind or not header.server < header.servers >= 2:
        raise MessageError(f"The message is foreign: it is not {_KINDS[kind]}.")
    ragged = kind != _MATERIAL and (header.added % 8 or header.xored % 8)
    if len(body) != header.added + header.xored or ragged:
        raise MessageError(f"The message is too short or too long for {_KINDS[kind]}.")
    return header, body


def _digest(job: Computation, nonce: bytes = b"") -> bytes:
    """Without a nonce it names a state, and is part of the checkpoints' format."""
    digest = hashlib.sha256(type(job).__name__.encode())
    for field in fields(job):
        value = getattr(job, field.name)
        if nonce and isinstance(value, np.ndarray) and value.dtype == bool:
            value = np.flatnonzero(np.diff(value, prepend=False))  # A mask has few runs.
        plain = value is None or isinstance(value, str)
        raw = str(value).encode() if plain else np.asarray(value, "<f8").tobytes()
        digest.update(hashlib.sha256(raw).digest())
    digest.update(nonce)
    return digest.digest()[:16]


class Dealt(NamedTuple):
    material: list[bytes]
    exchanges: int  # The answers that each server will give.


def deal(job: Computation, nonce: bytes, servers: int) -> Dealt:
    """Each server's material for one attempt: a seed, and for the last one the corrections too.

    It needs no data, so it can be made ahead. It is secret, and must reach its server sealed.
    """
    check_whole("servers", servers, 2, 256)
    seeds = [secrets.token_bytes(SEED_BYTES) for _ in range(servers)]
    party, nothing = DealerParty(seeds), np.zeros(job.state_words(0), np.uint64)
    program = job.program(party, np.zeros(job.words, np.uint64), nothing)
    exchanges = 1
    try:
        asked = next(program)
        while True:
            exchanges += 1
            zeros = np.zeros(max(share.size for share, _ in asked), np.uint64)
            asked = program.send([zeros[: share.size] for share, _ in asked])
    except StopIteration:
        pass
    digest, session, material = _digest(job, nonce), secrets.token_bytes(16), []
    for index, seed in enumerate(seeds):
        parts = party.corrections if index == servers - 1 else []
        size = SEED_BYTES + sum(part.nbytes for part in parts)
        header = _Header(_MATERIAL, 0, index, servers, 0, digest, session, size, 0)
        material.append(header.pack(seed, *parts))
    return Dealt(material, exchanges)


class ShareServer:
    """One server's part in one attempt, from its `share` of the clients' sum.

    Call `step()` for its first answer, then `step(opened)` with each result of `combine` until it
    is `done`. The last sum is for `result` and does not come back. `kept` is then its share of what
    stays hidden, and `state` that as the optimiser's state for the next round; None starts one
    afresh. Keep the old state if an attempt fails.

    `noise` is the standard deviation of Gaussian noise on the step, after `rate`. Each server adds
    an equal part of the variance. Material must serve for one attempt only.

    If it is `replayable`, `replay` rebuilds it from its `transcript`, which is as secret as a key.
    """

    def __init__(
        self,
        job: Computation,
        nonce: bytes,
        material: bytes,
        share: np.ndarray,
        state: bytes | None = None,
        *,
        rate: float = 1.0,
        noise: float = 0.0,
        replayable: bool = True,
    ) -> None:
        check_number("rate", rate, "[1e-30, 1e30]")
        dealt, body = _unpack(_MATERIAL, material)
        if dealt.job != _digest(job, nonce) or len(body) < SEED_BYTES:
            raise MessageError("The dealer's material is stale, or was made for other settings.")
        if share.shape != (job.words,) or share.dtype != np.uint64:
            raise ConfigError(f"This job takes a share of {job.words} words of a 64-bit ring.")
        self._job = job
        self._rounds, history, previous = self._load(state, dealt)
        self._spread = (job.noise_units() if noise else np.zeros(1)) / rate
        self._spread /= math.sqrt(dealt.servers)
        most = 2**61 / (_TAIL * dealt.servers * max(self._spread.max(), 1e-200))
        check_number("noise", noise, f"[0, {most}]")
        self._spread *= noise
        session = hashlib.sha256(dealt.session + history).digest()[:16]
        self._header = dealt._replace(kind=_ANSWER, session=session)
        corrections = body[SEED_BYTES:] if dealt.server == dealt.servers - 1 else None
        party = ServerParty(bytes(body[:SEED_BYTES]), corrections, leader=dealt.server == 0)
        self._program = job.program(party, share, previous)
        self._asked: list[tuple[int, bool]] = []  # Each opening's words, and whether they XOR.
        self._turn = 0
        self.done = False
        self.state: bytes | None = None
        self.kept = np.empty(0, np.uint64)
        self._noise_seed = secrets.token_bytes(SEED_BYTES)
        start = _START.pack(rate, noise, self._noise_seed)
        self.transcript = [start, material, share.tobytes(), state or b""] if replayable else []

    @classmethod
    def replay(cls, job: Computation, nonce: bytes, transcript: Sequence[bytes]) -> Self:
        """The server as it was when it had this transcript, down to its noise."""
        if len(transcript) < 4 or len(transcript[0]) != _START.size or len(transcript[2]) % 8:
            raise MessageError("The saved transcript is short or foreign.")
        start, material, raw, state, *steps = transcript
        rate, noise, seed = _START.unpack(start)
        share = np.frombuffer(raw, np.uint64)
        server = cls(job, nonce, material, share, state or None, rate=rate, noise=noise)
        server.transcript[0], server._noise_seed = start, seed
        for opened in steps:
            server.step(opened)
        return server

    def step(self, opened: bytes = b"") -> bytes:
        """The next answer. A message that is refused leaves the server as it was."""
        if self.done:
            raise MessageError("The message is stale: this server has given its last answer.")
        values: Any = self._read(opened) if opened or self._turn else None
        try:
            asked = self._program.send(values)
        except StopIteration as stop:
            if stop.value is None:
                raise MessageError("This attempt has failed. Start another.") from None
            asked = [self._finish(*stop.value)]
        if self.transcript:
            self.transcript.append(opened)
        self._turn += 1
        self._asked = [(share.size, xor) for share, xor in asked]
        added = [share.astype("<u8", copy=False) for share, xor in asked if not xor]
        xored = [share.astype("<u8", copy=False) for share, xor in asked if xor]
        asked.clear()  # The program's frame would keep them until the next exchange.
        sizes = {"added": sum(x.nbytes for x in added), "xored": sum(x.nbytes for x in xored)}
        self._header = self._header._replace(last=self.done, turn=self._turn, **sizes)
        return self._header.pack(*added, *xored)

    def _read(self, opened: bytes) -> list[Words]:
        header, body = _unpack(_OPENED, opened)
        if header != self._header._replace(kind=_OPENED, server=0) or not self._turn:
            raise MessageError(
                f"The opening is stale or foreign: this server waits for exchange {self._turn} "
                f"of its own attempt."
            )
        words, starts, values = np.frombuffer(body, "<u8"), [0, header.added // 8], []
        for size, xor in self._asked:
            values.append(words[starts[xor] : starts[xor] + size])
            starts[xor] += size
        return values

    def _load(self, state: bytes | None, dealt: _Header) -> tuple[int, bytes, Words]:
        if state is None:
            return 0, b"", np.zeros(self._job.state_words(0), np.uint64)
        saved, body = _unpack(_STATE, state)
        words = self._job.state_words(saved.turn)
        mine = (saved.server, saved.servers) == (dealt.server, dealt.servers)
        if not mine or len(body) != 8 * words or (words and saved.job != _digest(self._job)):
            raise MessageError("The optimiser's state is another server's, or for other settings.")
        return saved.turn, saved.session if words else b"", np.frombuffer(body, "<u8")

    def _finish(self, step: Words, state: Words) -> Opening:
        if self._spread.any():
            # Box and Muller's method.
            words = Stream(self._noise_seed).read(2 * step.size)
            u, v = ((words >> np.uint64(11)) + 1.0).reshape(2, -1) / 2**53
            normal = np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v)
            step = step + np.rint(normal * self._spread).astype(np.int64).view(np.uint64)
        self.done, self.kept = True, state
        header = self._header._replace(kind=_STATE, turn=self._rounds + 1, xored=0)
        self.state = _state(header, self._job, state)
        return Opening(step)


def _state(header: _Header, job: Computation, words: Words) -> bytes:
    digest = _digest(job) if words.size else bytes(16)
    return header._replace(job=digest, added=words.nbytes).pack(np.ascontiguousarray(words, "<u8"))


def split_state(state: bytes, whole: Computation, batches: Sequence[Computation]) -> list[bytes]:
    """The state of each batch, from the two moments of the whole vector that release 0.1 stored."""
    header, body = _unpack(_STATE, state)
    if header.job != _digest(whole) or len(body) != 8 * whole.state_words(0):
        raise MessageError("The optimiser's state is for other settings.")
    ends = np.cumsum([batch.state_words(0) // 2 for batch in batches])
    parts = np.split(np.frombuffer(body, "<u8").reshape(2, -1), ends[:-1], 1)
    return [_state(header, batch, part) for batch, part in zip(batches, parts, strict=True)]


def combine(answers: Sequence[bytes]) -> bytes:
    """The coordinator's part: one answer from each server, in any order, becomes one opening."""
    parts = [_unpack(_ANSWER, answer) for answer in answers]
    senders = sorted(header.server for header, _ in parts)
    if not parts or senders != list(range(parts[0][0].servers)):
        raise MessageError(f"An opening takes one answer from each server, not from {senders}.")
    first = parts[0][0]._replace(server=0)
    total, cut = np.zeros((first.added + first.xored) // 8, "<u8"), first.added // 8
    for header, body in parts:
        if header._replace(server=0) != first:
            raise MessageError(
                f"Server {header.server}'s answer is stale: its exchange, its material or its "
                f"optimiser's state is not that of server {parts[0][0].server}."
            )
        words = np.frombuffer(body, "<u8")
        total[:cut] += words[:cut]
        total[cut:] ^= words[cut:]
    return first._replace(kind=_OPENED).pack(total)


def is_last(opened: bytes) -> bool:
    """Whether an opening is for `result`, and not for the servers."""
    return bool(_unpack(_OPENED, opened)[0].last)


def result(job: Computation, nonce: bytes, opened: bytes, *, rate: float = 1.0) -> np.ndarray:
    """The step of the model, from the last opening."""
    check_number("rate", rate, "[1e-30, 1e30]")
    header, body = _unpack(_OPENED, opened)
    if not header.last or header.job != _digest(job, nonce):
        raise MessageError("The opening is not the last of this job and attempt.")
    if len(body) != 8 * job.outputs:
        raise MessageError("The last opening is too short or too long for this job.")
    return job.decode(np.frombuffer(body, "<u8"), rate)
