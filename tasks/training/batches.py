"""A user's rows: which forms they may take, and how a batch of them reaches the model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, default_collate

from ..interface import DataError, Federation

Collate = Callable[[list[Any]], Any]
_FORMS = "a Dataset of (input, target) pairs or of dicts, or a tuple (inputs, targets) of arrays"


class Pairs:
    """A Dataset whose targets are at hand, while its inputs may be read one by one."""

    def __init__(self, inputs: Any, targets: Tensor) -> None:
        self.inputs, self.targets = inputs, targets

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.inputs[index], self.targets[index]


def _tensor(name: str, values: Any, whole: torch.dtype | None = None) -> Tensor:
    """NumPy's and pandas' float64 becomes float32. A tensor is taken to be as its owner wants."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise DataError(f"{name} holds {array.dtype} values. Encode them as numbers.")
        dtype = torch.get_default_dtype() if array.dtype.kind == "f" else whole
        values = torch.tensor(np.ascontiguousarray(array), dtype=dtype)
    if not values.isfinite().all():
        row = int((~values.isfinite()).nonzero()[0, 0])
        raise DataError(f"{name} holds NaN or infinity in row {row}. Fill or drop such rows.")
    return values


def as_dataset(name: str, data: Any, collate: Collate | None) -> Any:
    """With a `collate` function, a row may be anything."""
    if isinstance(data, tuple) and len(data) == 2 and all(hasattr(x, "shape") for x in data):
        if len(data[0]) != len(data[1]):
            raise DataError(f"{name} has {len(data[0])} inputs and {len(data[1])} targets.")
        data = Pairs(_tensor(name, data[0]), _tensor(name, data[1], torch.int64))
    if isinstance(data, DataLoader):
        raise DataError(f"{name} is a DataLoader. Give its .dataset, and set batch_size.")
    sized = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    # A Hugging Face Dataset has a shape, as an array or a table has, but neither has features.
    array = hasattr(data, "shape") and not hasattr(data, "features")
    if not sized or isinstance(data, IterableDataset | Mapping | tuple | str) or array:
        raise DataError(f"{name} must be {_FORMS}, not {type(data).__name__}.")
    if not len(data):
        raise DataError(f"{name} has no rows. Give it some, or leave that client out.")
    if not (collate or _is_pair(first := data[0]) or isinstance(first, Mapping)):
        raise DataError(f"{name} must be {_FORMS}. Its first item is no pair, so give collate=.")
    return data


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


class Batch(NamedTuple):
    inputs: Any
    targets: Any  # None if a dict has no labels, so that only its model can give the loss.


def collated(data: Any, rows: Sequence[int], collate: Collate | None) -> Any:
    batch = (collate or default_collate)([data[row] for row in rows])
    if not (_is_pair(batch) or isinstance(batch, Mapping)):
        raise DataError(
            f"collate must return a dict or a pair (inputs, targets), not {type(batch).__name__}"
        )
    return batch


def split(batch: Any) -> Batch:
    """A dict's targets are under "labels" or "label"."""
    if not isinstance(batch, Mapping):
        return Batch(*batch)
    key = "labels" if "labels" in batch else "label"
    return Batch({name: item for name, item in batch.items() if name != key}, batch.get(key))


def takes_labels(model: nn.Module) -> bool:
    """Hugging Face's models do, and then give the loss. PEFT's wrapper passes them on."""
    try:
        parameters = inspect.signature(model.forward).parameters
    except ValueError:  # TorchScript has no signature.
        return False
    wraps = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    return "labels" in parameters or (wraps and any(map(takes_labels, model.children())))


def moved(batch: Any, device: torch.device, floats: torch.dtype) -> Any:
    """`floats` is what float32 becomes."""
    if isinstance(batch, Mapping):
        return {name: moved(item, device, floats) for name, item in batch.items()}
    if isinstance(batch, tuple | list):
        return [moved(item, device, floats) for item in batch]
    if isinstance(batch, Tensor):
        return batch.to(device, floats if batch.dtype == torch.float32 else batch.dtype)
    return batch


def joined(parts: Sequence[Tensor], fill: int) -> Tensor:
    """Batches of sequences may differ in length, and are filled up to the longest."""
    if len({part.shape[1:] for part in parts}) == 1:
        return torch.cat(list(parts))
    return nn.utils.rnn.pad_sequence([row for part in parts for row in part], True, fill)


def labels(data: Any, federation: Federation, collate: Collate | None) -> Any:
    """Each row's class, for a partition that needs it."""
    if federation.partition["name"] == "iid":
        return np.zeros(len(data))
    if isinstance(data, Pairs):
        found = data.targets.cpu().numpy()
    else:
        rows = (
            collated(data, [row], collate) if collate else data[row] for row in range(len(data))
        )
        each = [np.asarray(split(row).targets) for row in rows]
        single = all(label.size == 1 and label.dtype.kind in "biuf" for label in each)
        found = np.array([label.item() for label in each]) if single else np.empty((0, 0))
    if found.ndim != 1 or (found % 1).any():
        raise DataError(
            f"partition={federation.partition['name']} needs one class for each row. Use "
            "partition=iid, or give a list with a dataset for each client."
        )
    return found
