"""FLHHE's server: keystreams under BFV offline, then a subtraction and a sum online.

On the way to CKKS, SlotToCoeff is part of the offline work, and HalfBoot of the online work.
"""

import multiprocessing
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import loky
import numpy as np
from numpy.typing import NDArray

from ..common import InputError, MessageError, add_worker_time, check_whole
from ..rlwe import save, seal
from . import rubato
from .circuit import Circuit, encode, spread, to_slots
from .client import ENCRYPTED_KEY, EVALUATION_KEYS, SUM, UPLOAD, Flhhe
from .evaluator import Evaluator
from .half_boot import HalfBoot
from .slot_to_coeff import SlotToCoeff

_IDLE_SECONDS = 300


class _Offline(NamedTuple):
    """The task of one ciphertext of a client's keystream."""

    encrypted_key: bytes
    nonce: bytes
    number: int
    values: int


class _Online(NamedTuple):
    """The task of one HalfBoot."""

    keystream: bytes
    words: NDArray[np.int32]


class TranscipherServer:
    """Holds the evaluation keys and the encrypted Rubato keys, and nothing that decrypts.

    SEAL holds the GIL, so the work runs in up to `workers` processes, by default one a core. Under
    CKKS each takes gigabytes, and the default is this process alone. They start when first needed
    and end with `close`, or after five idle minutes.
    """

    def __init__(
        self,
        params: Flhhe,
        evaluation_keys: bytes,
        encrypted_keys: Iterable[bytes],
        *,
        workers: int | None = None,
    ) -> None:
        self.params = params
        if workers is None:
            # A daemonic process may not have children.
            alone = params.ckks or multiprocessing.current_process().daemon
            workers = 1 if alone else loky.cpu_count()
        self.workers = check_whole("workers", workers, 1, 4096)
        parts = 6 if params.ckks else 2
        frame = params.parse(evaluation_keys, EVALUATION_KEYS, "set of evaluation keys", parts)
        self.key_id = frame.key_id
        self._evaluation_keys = list(map(bytes, frame.parts))
        self._worker: _Worker | None = None
        self._pool: Any = None
        self._pool_size = 0
        self._keys: dict[int, bytes] = {}
        for payload in encrypted_keys:
            frame = params.parse(payload, ENCRYPTED_KEY, "encrypted key", 2)
            client = params.client_in(frame.parts[0], "encrypted key")
            if frame.key_id != self.key_id:
                raise MessageError(f"The encrypted key of client {client} is another dealer's.")
            if client in self._keys:
                raise MessageError(f"The encrypted key of client {client} is a duplicate.")
            self._keys[client] = bytes(frame.parts[1])
        if self.workers == 1:
            self._worker, self._evaluation_keys = _Worker(params, self._evaluation_keys), []

    def prepare(self, nonces: Mapping[int, bytes], size: int) -> "Prepared":
        """The offline step, for the clients that may upload and the nonce that each will use."""
        size = check_whole("size", size, 1, 2**48)
        for client, nonce in nonces.items():
            rubato.check_nonce(nonce)
            if client not in self._keys:
                raise InputError(f"The server has no encrypted key for client {client!r}.")
        step = self.params.values_per_ciphertext
        counts = [min(step, size - start) for start in range(0, size, step)]
        tasks = [
            _Offline(self._keys[client], nonce, index, count)
            for client, nonce in nonces.items()
            for index, count in enumerate(counts)
        ]
        results = iter(self._run(tasks))
        streams = {client: [next(results) for _ in counts] for client in nonces}
        return Prepared(self, size, dict(nonces), streams)

    def close(self) -> None:
        """End the worker processes. A later `prepare` starts new ones."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, tasks: Sequence[_Offline | _Online]) -> list[bytes]:
        workers = min(self.workers, len(tasks))
        if workers <= 1:
            # Loaded late, so that only a process that evaluates holds the keys twice.
            self._worker = self._worker or _Worker(self.params, self._evaluation_keys)
            return list(map(self._worker, tasks))
        if self._pool is not None and self._pool_size < workers:
            self.close()
        if self._pool is None:
            # loky's workers do not import __main__, so notebooks and unguarded scripts work.
            self._pool_size = workers
            self._pool = loky.ProcessPoolExecutor(
                workers,
                timeout=_IDLE_SECONDS,
                initializer=_start,
                initargs=(self.params, self._evaluation_keys),
            )
        try:
            results, seconds = zip(*self._pool.map(_work, tasks), strict=True)
        except BaseException:
            self.close()
            raise
        add_worker_time(sum(seconds))
        return list(results)


@dataclass(frozen=True, eq=False)
class Prepared:
    """One round's encrypted keystreams, kept by client so that any of them may drop out."""

    server: TranscipherServer
    size: int
    nonces: dict[int, bytes] = field(repr=False)
    streams: dict[int, list[bytes]] = field(repr=False)

    def accumulator(self) -> "TranscipherAccumulator":
        return TranscipherAccumulator(self)


class TranscipherAccumulator:
    """The uploads. The slow work waits for `to_bytes`, so that it delays no client's reply."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._server = prepared, prepared.server
        self._params = prepared.server.params
        self._words: dict[int, NDArray[np.int32]] = {}

    @property
    def count(self) -> int:
        return len(self._words)

    def add(self, payload: bytes, /, sender: int | None = None) -> None:
        """Add one upload. With `sender`, refuse one that names any other client."""
        prepared = self._prepared
        frame = self._params.parse(payload, UPLOAD, "upload", 3)
        client = self._params.client_in(frame.parts[0], "upload")
        if sender not in (None, client):
            raise MessageError(f"The upload of client {sender} names client {client}.")
        if frame.key_id != self._server.key_id:
            raise MessageError(f"The upload of client {client} is under another dealer's key.")
        if client not in prepared.nonces:
            raise MessageError(f"The upload is from client {client}, who is not in this round.")
        if frame.parts[1] != prepared.nonces[client]:
            raise MessageError(f"The upload of client {client} is stale: its nonce is another.")
        if frame.size != prepared.size:
            raise MessageError(
                f"The upload of client {client} holds {frame.size} values, not {prepared.size}."
            )
        self._add({client: rubato.unpack(frame.parts[2], prepared.size)})

    def merge(self, other: Self, /) -> None:
        """Add another sum of the same `Prepared`."""
        if other._prepared is not self._prepared:
            raise MessageError("The other sum belongs to another round's offline work.")
        self._add(other._words)

    def updates(self, index: int) -> list[Any]:
        """Ciphertext number `index` of each client's update, under CKKS and with a level left."""
        ckks = self._params.ckks
        assert ckks, "under BFV only the sum is transciphered"
        results = self._server._run(self._pieces(index))
        return [ckks.lattice.load(seal.Ciphertext, result, "update") for result in results]

    def to_bytes(self) -> bytes:
        if not self._words:
            raise InputError("The sum is empty. Add an upload first.")
        params, size, parts = self._params, self._prepared.size, []
        lattice = params.ckks.lattice if params.ckks else params.bfv
        evaluator = seal.Evaluator(lattice.context)
        for index in range(params.ciphertexts(size)):
            total = seal.Ciphertext()
            if params.ckks:
                evaluator.add_many(self.updates(index), total)
                evaluator.mod_switch_to_next_inplace(total)
            else:
                streams, words = zip(*self._pieces(index), strict=True)
                loaded = [lattice.load(seal.Ciphertext, each, "keystream") for each in streams]
                evaluator.add_many(loaded, total)
                evaluator.negate_inplace(total)
                summed = np.asarray(np.sum(words, axis=0, dtype=np.int64)) % rubato.MODULUS
                evaluator.add_plain_inplace(total, encode(spread(summed, params.ring), lattice))
            parts.append(save(total))
        return params.frame(SUM, self._server.key_id, parts, size, self.count)

    def _pieces(self, index: int) -> list[_Online]:
        step, streams = self._params.values_per_ciphertext, self._prepared.streams
        return [
            _Online(streams[client][index], words[index * step :][:step])
            for client, words in self._words.items()
        ]

    def _add(self, words: Mapping[int, NDArray[np.int32]]) -> None:
        if repeated := words.keys() & self._words.keys():
            raise MessageError(f"The upload of client {min(repeated)} is a duplicate.")
        self._words |= words


class _Worker:
    """One process's keys and circuits."""

    def __init__(self, params: Flhhe, keys: list[bytes]) -> None:
        self._params, self._evaluator = params, Evaluator(params.bfv, *keys[:2])
        self._circuit = Circuit(self._evaluator)
        if params.ckks:
            self._slot_to_coeff = SlotToCoeff(self._evaluator)
            self._half_boot = HalfBoot(params.bfv, params.ckks, keys[2:])

    def __call__(self, task: _Offline | _Online) -> bytes:
        if isinstance(task, _Online):
            ring = self._params.ring
            slots = to_slots(spread(task.words.astype(np.int64), ring), ring)
            return save(self._half_boot(task.keystream, slots))
        stream = self._circuit.keystream(*task)
        if self._params.ckks:
            stream = self._slot_to_coeff(stream)
        return save(self._evaluator.lower(stream, 1))


_worker: _Worker  # In a process of the pool.


def _start(params: Flhhe, keys: list[bytes]) -> None:
    global _worker
    _worker = _Worker(params, keys)


def _work(task: _Offline | _Online) -> tuple[bytes, float]:
    start = time.process_time()
    return _worker(task), time.process_time() - start
