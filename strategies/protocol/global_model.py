"""The global model and its optimiser's state, held by whoever opens sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from flwr.app import Array, ArrayRecord

from ...crypto.common import InputError, MessageError
from ..common import array_record, as_bytes, log
from ..interface import Mean, PublicParameters
from ..model import Arrays, Layout
from .messages import StoredModel


@dataclass(frozen=True, repr=False)
class Model:
    """Immutable, and kept as bytes so that sending or saving it copies nothing."""

    layout: Layout
    version: int  # The last round that changed it.
    tensors: list[bytes]
    moments: list[bytes]

    @classmethod
    def of(cls, layout: Layout, arrays: Arrays) -> "Model":
        tensors = [as_bytes(arrays[t.name].astype(t.dtype, copy=False)) for t in layout.tensors]
        return cls(layout, 0, tensors, [])

    @classmethod
    def zeros(cls, layout: Layout) -> "Model":
        return cls(layout, 0, [bytes(tensor.nbytes) for tensor in layout.tensors], [])

    @cached_property
    def arrays(self) -> Arrays:
        return {
            tensor.name: np.frombuffer(data, tensor.dtype).reshape(tensor.shape)
            for tensor, data in zip(self.layout.tensors, self.tensors, strict=True)
        }

    def record(self) -> ArrayRecord:
        return array_record({name: Array(array) for name, array in self.arrays.items()})

    def advance(self, mean: Mean, terms: PublicParameters, round_: int) -> "Model":
        layout = self.layout
        step, moments = mean.values, [np.frombuffer(data, layout.dtype) for data in self.moments]
        adaptive = terms.optimizer.name != "fedavg"
        if adaptive and not mean.stepped:
            with np.errstate(over="ignore", invalid="ignore"):
                step, moments = terms.optimizer.step(mean.values, moments, round_)
            if moments and not all(np.isfinite(values).all() for values in (step, *moments)):
                raise InputError(
                    f"{terms.optimizer.name} overflows {layout.dtype}. Lower optimizer.eta, or "
                    "the clients' learning rate"
                )
            if any(tensor.buffer for tensor in layout.flat):
                step = np.where(layout.buffer_mask(), mean.values, step)
        arrays = layout.add(self.arrays, step, mean.extras[: layout.counters])
        if adaptive:
            self._warn_of_variances(arrays)
        kept = [as_bytes(moment.astype(layout.dtype, copy=False)) for moment in moments]
        return Model(layout, round_, Model.of(layout, arrays).tensors, kept)

    def _warn_of_variances(self, after: Arrays) -> None:
        """Keras apps number their tensors, so a variance shows only when it turns negative."""
        for tensor in self.layout.flat:
            before = self.arrays[tensor.name]
            if tensor.buffer or before.ndim != 1 or len(before) < 8:
                continue
            if before.min() > 0 > after[tensor.name].min():
                log.warning(
                    "The optimiser's step made part of the positive tensor %r negative. If it is "
                    "a variance, list it in SecureAggregation(buffers=...).",
                    tensor.name,
                )

    def stored(self, moments: bool = True) -> StoredModel:
        return StoredModel(self.version, self.tensors, self.moments if moments else [])

    @classmethod
    def restore(cls, layout: Layout, stored: StoredModel) -> "Model":
        tensors, moments = stored.tensors, stored.moments
        sizes = [tensor.nbytes for tensor in layout.tensors]
        sizes += [layout.count * layout.dtype.itemsize] * len(moments)
        if [len(data) for data in tensors + moments] != sizes:
            raise MessageError("malformed message: the model does not have the run's tensors")
        return cls(layout, stored.version, tensors, moments)
