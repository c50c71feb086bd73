"""Opens any of torchvision's classification sets. It is slow to import, so functions import it."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..interface import DataError, Indices
from ..training import Pairs
from . import cifar

# The sets whose labelled splits are not called "train" and "test".
_SPLITS = {
    "CLEVRClassification": ("train", "val"),
    "ImageNet": ("train", "val"),
    "Imagenette": ("train", "val"),
    "OxfordIIITPet": ("trainval", "test"),
    "Places365": ("train-standard", "val"),
}
_LARGEST = 224  # The side that torchvision's models were designed for.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's.


def _row(source: Any, row: int) -> Any:
    try:
        return source[int(row)]
    except OSError as error:
        raise DataError(
            f"Cannot read image {row} of the data set: {error}. Replace or delete that file."
        ) from None


@dataclass(frozen=True)
class Images:
    """Some rows of a set. An image is read only when it is asked for."""

    source: Any
    rows: Indices
    transform: Callable[[Tensor], Tensor] = lambda image: image

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor:
        from torchvision.transforms.v2.functional import pil_to_tensor

        image = _row(self.source, self.rows[index])[0]
        pixels = image if isinstance(image, Tensor) else pil_to_tensor(image.convert("RGB"))
        return self.transform(pixels)

    def part(self, which: Any) -> "Images":
        return replace(self, rows=self.rows[which])

    def side(self) -> int:
        """That of the images if they seem to be small squares of one size, else the usual one."""
        places = np.unique(np.linspace(0, len(self) - 1, 8).astype(int))
        sides = {side for place in places for side in self[place].shape[1:]}
        return min(sides.pop(), _LARGEST) if len(sides) == 1 else _LARGEST

    def labelled(self, side: int, augment: bool) -> tuple[Pairs, int]:
        """The rows as a model takes them, and the number of classes."""
        from torchvision.transforms import v2

        shift = [v2.RandomCrop(side, side // 10, padding_mode="edge"), v2.RandomHorizontalFlip()]
        scale = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(_MEAN, _DEVIATION)]
        steps = v2.Compose([v2.Resize(side), v2.CenterCrop(side), *shift * augment, *scale])
        if (every := _listed_labels(self.source)) is None:
            labels = every = np.array([_row(self.source, row)[1] for row in self.rows])
        else:
            labels = every[self.rows]
        targets = torch.from_numpy(labels).long()
        return Pairs(replace(self, transform=steps), targets), int(every.max()) + 1


def _listed_labels(source: Any) -> Indices | None:
    """Most sets hold their labels in a list, under one of these names. That saves decoding."""
    for name in ("targets", "_labels", "labels", "y", "_samples"):
        if len(values := getattr(source, name, ())) == len(source):
            labels = np.asarray([row[1] for row in values] if name == "_samples" else values)
            if labels.ndim == 1 and all(
                labels[i] == _row(source, i)[1] for i in (0, len(labels) - 1)
            ):
                return labels
    return None


def _folders(root: Path, options: Mapping[str, Any]) -> list[Any]:
    from torchvision.datasets import ImageFolder
    from torchvision.datasets.folder import is_image_file

    def is_image(path: str) -> bool:
        return is_image_file(path) and not Path(path).name.startswith(".")  # As macOS leaves them.

    held = [root / name for name in ("test", "val") if (root / name).is_dir()]
    folders = [root / "train", *held[:1]] if (root / "train").is_dir() else [root]
    sets = [ImageFolder(folder, is_valid_file=is_image, **options) for folder in folders]
    if odd := sorted(set(sets[0].classes) ^ set(sets[-1].classes)):
        raise DataError(f"The class {odd[0]!r} is in only one of {folders[0]} and {folders[-1]}.")
    return sets


def _splits(name: str, root: Path, download: bool, options: Mapping[str, Any]) -> list[Any]:
    """The training set, and the test set if there is one."""
    from torchvision import datasets

    if name == "ImageFolder":
        return _folders(root, options)
    if name == "CIFAR10" and not options:
        corpus = cifar.load(download, root)
        return [Pairs(*corpus.train), Pairs(*corpus.test)]
    kind = getattr(datasets, name)
    takes = set(inspect.signature(kind).parameters)
    if issubclass(kind, datasets.MNIST):  # Some take these as **kwargs, and a split means more.
        takes |= {"train", "download"}
    given = {key: value for key, value in (("root", root), ("download", download)) if key in takes}
    if "train" in takes:
        choices = [{"train": True}, {"train": False}]
    elif "split" in takes:
        choices = [{"split": split} for split in _SPLITS.get(name, ("train", "test"))]
    else:
        choices = [{}]
    if fixed := sorted(options.keys() & {*given, *choices[0], "transform", "target_transform"}):
        raise DataError(f"task.options cannot hold {fixed[0]}, which blindsum sets for {name}.")
    return [kind(**given, **choice, **options) for choice in choices]


def names() -> list[str]:
    from torchvision import datasets

    return [name for name in datasets.__all__ if name[0].isupper() and name != "VisionDataset"]


def load(
    name: str, root: Path, download: bool, options: Mapping[str, Any]
) -> tuple[Images, Images]:
    """For training and testing. Where a set has no test rows, every tenth row becomes one."""
    try:
        with redirect_stdout(sys.stderr):
            sets = _splits(name, root, download, options)
    except DataError:
        raise
    except (OSError, RuntimeError, ValueError, TypeError, ImportError, AssertionError) as error:
        reason = " ".join(str(error).split()).partition(" You can use download")[0].rstrip(".")
        raise DataError(
            f"torchvision cannot open {name} in {root}: {reason}. See task.root, task.download "
            "and task.options."
        ) from None
    train, *rest = (Images(source, np.arange(len(source))) for source in sets)
    tenth = train.rows % 10 == 9
    train, test = (train, rest[0]) if rest else (train.part(~tenth), train.part(tenth))
    if not (len(train) and len(test)):
        raise DataError(f"{name} in {root} has too few images for training and a test set.")
    for source in sets:
        row = _row(source, 0)
        label = row[-1].item() if getattr(row[-1], "ndim", None) == 0 else row[-1]
        if not (isinstance(row, tuple) and len(row) == 2 and isinstance(label, int)):
            raise DataError(f"task.dataset={name} does not give one class for each image.")
    return train, test
