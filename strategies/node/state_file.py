"""What a node keeps on disk of a run that has checkpoints. Flower's Context ends with the run."""

from dataclasses import replace
from pathlib import Path

from ...crypto.common import ConfigError, MessageError
from ..common import digest, from_bytes, read, to_bytes
from ..protocol import File, SessionConfig, StoredModel, checkpoint
from .state_store import NodeStateStore, Progress


class NodeStateFile:
    """`rank` is the node's partition id, which unlike its node id outlives the node."""

    def __init__(self, folder: File, rank: object, session: SessionConfig) -> None:
        if not isinstance(rank, int):
            raise ConfigError("a node that keeps checkpoints needs the node setting partition-id")
        # The server chooses the name, so only its digest goes into a path.
        self._path = Path(folder) / f"{digest(session.checkpoint).hex()[:16]}-{rank}.checkpoint"
        settings = replace(session, run="").settings
        saved = checkpoint.load(self._path, checkpoint.NodeCheckpoint)
        self._saved = saved or checkpoint.NodeCheckpoint(settings, b"", [])
        if self._saved.settings != settings:
            raise MessageError(
                "foreign message: a resumed run cannot change its scheme or settings"
            )

    @property
    def version(self) -> int | None:
        return self._saved.model.version if self._saved.model else None

    @property
    def lineage(self) -> bytes:
        return self._saved.lineage

    def restore(self, store: NodeStateStore, round_: int) -> None:
        """Give a node that has just joined the run its state from before this round."""
        saved, progress = self._saved, store.progress()
        memories = [entry for entry in saved.memories if entry[0] < round_]
        store.put("memory", from_bytes(memories[-1][1]) if memories else {})
        if saved.model:
            store.put("model", saved.model)
            progress.version = progress.shown = saved.model.version
            progress.lineage = saved.lineage
            store.put("progress", progress)
        if memories != saved.memories:
            saved.memories = memories
            checkpoint.save(self._path, saved)

    def save(self, store: NodeStateStore, progress: Progress, round_: int) -> None:
        """Before the reply leaves, so that the server never counts on more than the file has.

        `round_` is 0 for a message that belongs to no round.
        """
        saved, memory = self._saved, to_bytes(store.get("memory"))
        moved = progress.lineage != saved.lineage
        last = saved.memories[-1][1] if saved.memories else to_bytes({})
        if moved:
            saved.model, saved.lineage = read(store.get("model"), StoredModel), progress.lineage
        if changed := round_ and memory != last:
            earlier = [entry for entry in saved.memories if entry[0] < round_]
            saved.memories = [*earlier[-1:], (round_, memory)]
        if moved or changed:
            checkpoint.save(self._path, saved)
