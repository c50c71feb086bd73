"""A user's own model and data."""

import copy
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data import ConcatDataset

from ..interface import TRAINING, Arrays, DataError, Federation, Indices, Task, Total, partition
from . import batches
from .local_round import LocalRound
from .module_state import ModuleState
from .rows import PADDING, Rows
from .supervised import Recipe, Supervised, to_array

_log = logging.getLogger("blindsum")


@dataclass(frozen=True, eq=False, repr=False)
class TorchTask:
    """Your own model and data, for `run(task=...)`, `compare(task=...)` or a `_target_`.

    Args:
        model: A module, which is copied, or a function that makes one under the run's seed.
        train: A Dataset of (input, target) pairs or of dicts, or a tuple (inputs, targets) of
            arrays, which `partition` divides. Or a list or dict of those, one for each client.
        test: A Dataset or a tuple of arrays. It is scored outside the protocol.
        loss: `loss(outputs, targets)`, a mean over the batch. By default, the `.loss` that a
            model returns for a dict, else cross-entropy for integer targets and mean squared
            error for floating ones.
        metrics: Functions of the whole test set's outputs and targets, by name.
        name: What results call the task.
        collate: Makes a batch of a list of rows: a pair (inputs, targets), or a dict of the
            model's arguments with the targets under "labels".
        train_step: `train_step(model, batch, optimizer, local)` trains on one batch and returns
            its loss. `local` is a `LocalRound`, with the client's own state.
        save: A function of the model that gives the tensors to save, by name. By default, all.
        optimizer, lr, momentum, weight_decay, batch_size, epochs, steps, threads: Local training.
            A run's setting of the same name, such as `task.lr`, takes precedence.
    """

    model: nn.Module | Callable[[], nn.Module]
    train: Any
    test: Any
    _: KW_ONLY
    loss: Callable[[Any, Any], Tensor] | None = None
    metrics: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    name: str = "own"
    collate: Callable[[list[Any]], Any] | None = None
    train_step: Callable[[Any, Any, torch.optim.Optimizer, LocalRound], Any] | None = None
    save: Callable[[Any], Mapping[str, Tensor]] | None = None
    optimizer: str = Recipe.optimizer
    lr: float = Recipe.lr
    momentum: float = Recipe.momentum
    weight_decay: float = Recipe.weight_decay
    batch_size: int = Recipe.batch_size
    epochs: int = Recipe.epochs
    steps: int | None = Recipe.steps
    threads: int | None = Recipe.threads

    def _divided(self) -> dict[str, Any] | None:
        if isinstance(self.train, Mapping):
            return {f"train[{name!r}]": data for name, data in self.train.items()}
        # No dataset is a dict or a text, so a list of those is a list of rows.
        if isinstance(self.train, list) and not isinstance(
            next(iter(self.train), None), Mapping | str
        ):
            return {f"train[{index}]": data for index, data in enumerate(self.train)}
        return None

    @property
    def _sites(self) -> int | None:
        return len(self._divided() or ()) or None

    @property
    def _data(self) -> object:
        """A module's frozen weights count too, since no checkpoint holds them."""
        weights = self.model.parameters() if isinstance(self.model, nn.Module) else ()
        train = list((self._divided() or {"train": self.train}).values())
        return train, self.test, [tensor for tensor in weights if not tensor.requires_grad]

    def _build(
        self, federation: Federation, training: Mapping[str, Any], total: Total | None = None
    ) -> Task:
        given = {**(self._divided() or {"train": self.train}), "test": self.test}
        sets, problems = {}, []
        for name, data in given.items():
            try:
                sets[name] = batches.as_dataset(name, data, self.collate)
            except DataError as error:
                problems.append(str(error))
        if not callable(self.model):
            problems.append("model must be a torch.nn.Module, or a function that makes one.")
        for name in ("loss", "collate", "train_step", "save"):
            if not ((value := getattr(self, name)) is None or callable(value)):
                problems.append(f"{name} must be a function, not {type(value).__name__}.")
        if problems:
            raise DataError("\n".join(problems))
        test = sets.pop("test")
        train = ConcatDataset(sets.values())
        if self._sites:
            parts = np.split(np.arange(len(train)), train.cumulative_sizes[:-1])
        else:
            parts = partition(batches.labels(sets["train"], federation, self.collate), federation)
        recipe = Recipe(**{**{key: getattr(self, key) for key in TRAINING}, **training})
        task = _Own(self, train, test, parts, federation, recipe)
        task.rehearse(list(sets))
        return task


def _private(model: Any) -> nn.Module:
    """A copy to train. Frozen tensors are never written, so it shares their memory."""
    if isinstance(model, nn.Module):
        frozen = [tensor for tensor in model.parameters() if not tensor.requires_grad]
        model = copy.deepcopy(model, {id(t): nn.Parameter(t.data, False) for t in frozen})
    elif not isinstance(model := model(), nn.Module):
        raise DataError(f"model() must return a torch.nn.Module, not {type(model).__name__}.")
    if not any(tensor.requires_grad for tensor in model.parameters()):
        raise DataError("The model has nothing to train. Set requires_grad on some parameters.")
    for name, tensor in model.state_dict().items():
        if nn.parameter.is_lazy(tensor):
            raise DataError(f"Tensor {name!r} has no shape yet. Call the model once on a batch.")
    return model


class _Pass(NamedTuple):
    outputs: Any
    targets: Any
    loss: Tensor | None  # The model's own.


class _Own(Supervised):
    """Rows are fetched batch by batch, so a Dataset may read files or augment."""

    def __init__(
        self,
        own: TorchTask,
        train: Any,
        test: Any,
        parts: Sequence[Indices],
        federation: Federation,
        recipe: Recipe,
    ) -> None:
        nothing = Rows(torch.empty(0), torch.empty(0))
        super().__init__(lambda: _private(own.model), nothing, nothing, parts, federation, recipe)
        self._own, self._training, self._testing = own, train, test
        self._norms = [part for part in self._model.modules() if isinstance(part, _BatchNorm)]
        self._state = ModuleState(self._model, self.buffers & self._shared.keys())
        self._reported = set[str]()
        for training in (True, False):  # What only follows the mode deserves no warning.
            self._model.train(training)
            self._reported |= self._state.restore()
        narrow = next(self._model.parameters()).dtype == torch.bfloat16
        self._floats = torch.bfloat16 if narrow else torch.float32

    @property
    def _data(self) -> object:
        return self._own._data

    @cached_property
    def _takes_labels(self) -> bool:
        with self._seeded():
            whole = isinstance(self._batch(self._testing, [0]), Mapping)
        return whole and batches.takes_labels(self._model)

    def _write(self, arrays: Arrays) -> None:
        if changed := self._state.restore() - self._reported:
            self._reported |= changed
            _log.warning(
                "The model changes %s as it runs. That is not averaged, and starts afresh for each "
                "client and for scoring. To have it averaged, make it a persistent buffer of "
                "fixed shape and dtype.",
                ", ".join(sorted(changed)),
            )
        super()._write(arrays)

    def export(self, arrays: Arrays) -> Arrays:
        if self._own.save:
            self._write(arrays)
            return self._chosen(self._own.save)
        tensors = super().export(arrays)
        if others := [name for name in self._model.state_dict() if name not in tensors]:
            _log.warning(
                "The saved model lacks %s, because safetensors holds only tensors. Load it with "
                "strict=False.",
                ", ".join(others),
            )
        return tensors

    def _chosen(self, save: Callable[[Any], Mapping[str, Tensor]]) -> Arrays:
        tensors = save(self._model)
        values = tensors.values() if isinstance(tensors, Mapping) else ()
        if not (values and all(isinstance(value, Tensor) for value in values)):
            raise DataError("save must return a dict of tensors, as model.state_dict() does.")
        return {name: to_array(tensor) for name, tensor in tensors.items()}

    def _collated(self, data: Any, rows: Sequence[int]) -> Any:
        batch = batches.collated(data, rows, self._own.collate)
        return batches.moved(batch, self._device, torch.float32)

    def _batch(self, data: Any, rows: Sequence[int]) -> Any:
        if self.filters and data is self._training:
            return list(self._training_rows(torch.tensor(rows)))
        return self._collated(data, rows)

    def _rows(self, indices: Tensor, test: bool) -> Rows:
        batch = self._collated(self._testing if test else self._training, indices.tolist())
        if isinstance(batch, Mapping) or not all(isinstance(part, Tensor) for part in batch):
            raise DataError(
                "An audit, and an attack on the rows, need batches that are a pair of tensors "
                "(inputs, targets)."
            )
        return Rows(*batch)

    def _count(self, test: bool) -> int:
        return len(self._testing if test else self._training)

    def forward(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return self._pass(rows)[:2]

    def _forward(self, data: Any, rows: Sequence[int]) -> _Pass:
        return self._pass(self._batch(data, rows))

    def _pass(self, batch: Any) -> _Pass:
        inputs, targets = batches.split(batch)
        inputs, whole = (
            batches.moved(inputs, self._device, self._floats),
            isinstance(batch, Mapping),
        )
        if whole and self._takes_labels and targets is not None:
            inputs["labels"] = targets
        if isinstance(inputs, Mapping):
            outputs = self._model(**inputs)
        else:
            outputs = self._model(*inputs) if isinstance(inputs, list) else self._model(inputs)
        loss = getattr(outputs, "loss", None) if whole and self._own.loss is None else None
        if targets is None and (loss is None or self._own.metrics):
            raise DataError(f"a batch needs 'labels' or 'label', and has {', '.join(batch)}")
        outputs = getattr(outputs, "logits", outputs)
        if isinstance(outputs, Tensor) and isinstance(targets, Tensor):
            if outputs.dtype == torch.bfloat16 and (loss is None or not torch.is_grad_enabled()):
                outputs = outputs.float()
            if targets.is_floating_point():
                targets = targets.to(outputs.dtype)
            # Otherwise (n, 1) against (n,) would broadcast to (n, n) in a loss or a metric.
            if outputs.shape == (*targets.shape, 1):
                outputs = outputs.squeeze(-1)
            elif targets.shape == (*outputs.shape, 1):
                targets = targets.squeeze(-1)
        return _Pass(outputs, targets, loss)

    def _loss_on(self, data: Any, rows: Sequence[int]) -> Tensor:
        outputs, targets, loss = self._forward(data, rows)
        return self.loss(outputs, targets) if loss is None else loss

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._own.loss is not None:
            return self._own.loss(outputs, targets)
        if not targets.is_floating_point():
            if outputs.shape == targets.shape:
                raise DataError("one output for integer targets needs loss=, or float targets")
            return super().loss(outputs, targets.long())
        if outputs.shape != targets.shape:
            raise DataError(
                f"outputs {tuple(outputs.shape)} do not match the float targets "
                f"{tuple(targets.shape)}, and classes must be integers"
            )
        return nn.functional.mse_loss(outputs, targets)

    def _batch_loss(self, batch: Tensor) -> Tensor:
        return self._loss_on(self._training, batch.tolist())

    def _row_losses(self, batch: Tensor) -> Tensor:
        outputs, targets, loss = self._forward(self._training, batch.tolist())
        if self._own.train_step or (loss is not None and getattr(targets, "ndim", 0) != 1):
            raise DataError("privacy=row needs each row's loss. Give loss=, and no train_step.")
        return torch.stack(list(map(self.loss, outputs.split(1), targets.split(1))))

    def _step(self, batch: Tensor, optimizer: torch.optim.Optimizer, local: LocalRound) -> Tensor:
        resting = [norm for norm in self._norms if norm.training and len(batch) == 1]
        for norm in resting:
            norm.eval()  # One row has no variance.
        if (step := self._own.train_step) is None:
            loss = super()._step(batch, optimizer, local)
        else:
            loss = step(self._model, self._batch(self._training, batch.tolist()), optimizer, local)
            if not (isinstance(loss, Real) or (isinstance(loss, Tensor) and not loss.ndim)):
                raise DataError("train_step must return the batch's loss, as one number.")
        for norm in resting:
            norm.train()
        if local.step + 1 == local.steps:
            self._state.collect()
        return torch.as_tensor(loss)

    def _passes(self) -> Iterator[tuple[int, _Pass]]:
        """Over the test rows. A language model's outputs are too large to keep unasked."""
        size = self._recipe.batch_size if self._takes_labels else max(self._recipe.batch_size, 64)
        for rows in torch.arange(len(self._testing)).split(size):
            done = self._forward(self._testing, rows.tolist())
            wanted = done.loss is None or self._own.metrics or getattr(done.targets, "ndim", 0) == 1
            yield len(rows), done if wanted else _Pass(None, None, done.loss)

    def score(self, arrays: Arrays) -> dict[str, float]:
        with self.loaded(arrays), torch.no_grad():
            sizes, passes = zip(*self._passes(), strict=True)
            outputs, targets, losses = zip(*passes, strict=True)
            given = losses[0] is not None
            scores = {"loss": float(np.average([*map(float, losses)], 0, sizes))} if given else {}
            if outputs[0] is None:
                return scores
            outputs, targets = batches.joined(outputs, 0), batches.joined(targets, PADDING)
            if not given:
                scores["loss"] = float(self.loss(outputs, targets))
            classes = not targets.is_floating_point() and outputs.shape[:-1] == targets.shape
            # A model that takes a sequence of labels may shift them, as a language model does.
            if classes and not (self._takes_labels and targets.ndim > 1):
                right = int((self.predict(outputs) == targets).sum())
                scores["accuracy"] = right / max(int((targets != PADDING).sum()), 1)
            pair = outputs.cpu(), targets.cpu()
            scores |= {name: float(f(*pair)) for name, f in self._own.metrics.items()}
        if (accuracy := scores.get("accuracy", 0)) < 0 or accuracy > 1:
            raise DataError(
                f"The metric accuracy gave {accuracy:g}. Tables and targets take it as a share "
                "from 0 to 1, so rescale or rename it."
            )
        return scores

    def rehearse(self, names: Sequence[str]) -> None:
        """Pass two rows of every dataset through the model and the loss."""
        if self._own.save:  # A mistake in it must not wait for the end of the run.
            self._chosen(self._own.save)
        problems: dict[str, list[str]] = {}
        parts = self._parts[: len(names)]
        trials = [(self._training, rows[:2].tolist()) for rows in parts]
        trials.append((self._testing, list(range(min(2, len(self._testing))))))
        self._model.eval()
        for name, trial in zip([*names, "test"], trials, strict=True):
            try:
                with self._seeded(), torch.no_grad():
                    if self._loss_on(*trial).ndim:
                        raise DataError("the loss must be one number for a batch")
            except (RuntimeError, ValueError, TypeError, LookupError) as error:
                problems.setdefault(str(error).partition("\n")[0].rstrip("."), []).append(name)
        if problems:
            raise DataError(
                "\n".join(
                    f"The model and the loss fail on {', '.join(where)}: {reason}."
                    for reason, where in problems.items()
                )
            )
