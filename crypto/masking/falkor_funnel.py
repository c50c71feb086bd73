"""Falkor's funnel: a public tree of adders, which hold masked sums and no key."""

from collections.abc import Collection

import numpy as np

from ..common import MessageError
from .falkor import SUM, UPLOAD, Masking


def read_upload(masking: Masking, payload: bytes, sender: int) -> np.ndarray:
    """The masked words, unless the upload is unsound or in another client's name."""
    (client,), words = masking.unpack(UPLOAD, payload)
    if client != sender:
        raise MessageError(f"Client {sender} sent a foreign upload, in the name of {client}.")
    return words


class Funnel:
    """One node of the tree, or all of it. It keeps one vector and its clients' ids."""

    def __init__(self, masking: Masking) -> None:
        self._masking = masking
        self._total = np.zeros(masking.length, masking.word)
        self._clients: set[int] = set()

    @property
    def clients(self) -> list[int]:
        return sorted(self._clients)

    def add(self, upload: bytes, /) -> None:
        self._take(*self._masking.unpack(UPLOAD, upload))

    def merge(self, total: bytes, /) -> None:
        """Add what another node's `to_bytes` gave."""
        self._take(*self._masking.unpack(SUM, total))

    def to_bytes(self) -> bytes:
        return self._masking.pack(SUM, self.clients, self._total)

    def _take(self, clients: Collection[int], words: np.ndarray) -> None:
        if twice := self._clients.intersection(clients):
            raise MessageError(f"Duplicate: client {min(twice)} has already submitted this round.")
        self._total += words
        self._clients.update(clients)
