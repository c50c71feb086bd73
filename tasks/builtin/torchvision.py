"""Any of torchvision's classification models on any of its classification sets."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn
from torchvision import models

from ..datasets import Subsets, data_folder, vision
from ..interface import DataError, Federation, Task, check_flag, check_number
from ..training import TorchTask


def _choose(setting: str, given: object, names: list[str]) -> str:
    known = {name.lower(): name for name in names}
    if (wanted := str(given).lower()) not in known:
        near = [known[name] for name in get_close_matches(wanted, known)] or names
        raise DataError(f"task.{setting}={given} is not in torchvision. It has {', '.join(near)}.")
    return known[wanted]


def _network(name: str, classes: int, side: int) -> nn.Module:
    if name in ("googlenet", "inception_v3"):  # Their auxiliary heads need a loss of their own.
        return models.get_model(name, num_classes=classes, aux_logits=False, init_weights=True)
    sized = {"image_size": side} if name.startswith("vit") else {}
    return models.get_model(name, num_classes=classes, **sized)


def build(
    federation: Federation,
    dataset: str,
    model: str,
    root: str | None,
    options: dict[str, Any],
    size: int | None,
    augment: bool,
    download: bool,
    subset: int | None,
    test_subset: int | None,
    **training: Any,
) -> Task:
    dataset = _choose("dataset", dataset, vision.names())
    model = _choose("model", model, models.list_models(models))
    check_flag("augment", augment)
    if size is not None:
        check_number("size", size, 1, 4096, whole=True)
    if not isinstance(options, dict):
        raise DataError(f"task.options must be a mapping of {dataset}'s arguments.")
    if dataset == "ImageFolder" and root is None:
        raise DataError("task.dataset=ImageFolder needs task.root=FOLDER.")
    subsets = Subsets(subset, test_subset)
    folder = data_folder() if root is None else Path(str(root)).expanduser()
    train, test = vision.load(dataset, folder, download, options)
    rows, test_rows, cuts = subsets.draw(len(train), len(test))
    side = size or train.side()
    train, classes = train.part(rows).labelled(side, augment)
    test, test_classes = test.part(test_rows).labelled(side, False)
    own = TorchTask(lambda: _network(model, max(classes, test_classes), side), train, test)
    try:
        task = own._build(federation, training)
    except (AssertionError, ValueError) as error:
        if isinstance(error, DataError) and "fail on" not in str(error):
            raise
        raise DataError(f"{error} The images are {side} pixels wide: see task.size.") from None
    task.remark = " ".join(filter(None, [f"It is {model} on {dataset}.", cuts]))
    return task
