"""Local training and scoring of a torch module on rows in memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.backends.cudnn
from numpy.typing import NDArray
from torch import Tensor, nn

from ..interface import Arrays, DataError, Federation, Indices, Poison, Task, Trained, check_number
from .algorithms import ALGORITHMS
from .local_round import LocalRound
from .muon import Muon
from .poisoning import Poisoner
from .row_clipping import clipped_gradients
from .rows import PADDING, Rows

_SCORING_BATCH = 250
_RISE = 0.1  # The share of a cycle over which the rate rises.


@dataclass(frozen=True)
class Recipe:
    """How a client trains. A round is `steps` minibatches if that is set, else `epochs` passes."""

    optimizer: str = "sgd"
    lr: float = 0.1
    momentum: float = 0.0
    weight_decay: float = 0.0
    batch_size: int = 32
    epochs: int = 1
    steps: int | None = None
    threads: int | None = 1
    decay: float = 0.0  # RMSprop's rate at a client's step t is lr / (1 + decay * t).
    cycle: int | None = None  # Rounds over which the rate rises to `lr` and falls to 0 again.
    max_grad_norm: float | None = None
    precision: str = "float32"  # Of products and convolutions. The weights stay float32.

    def __post_init__(self) -> None:
        check_number("decay", self.decay, 0)
        if self.cycle is not None:
            check_number("cycle", self.cycle, 1, whole=True)
        if self.max_grad_norm is not None:
            check_number("max_grad_norm", self.max_grad_norm, 0)
            if not self.max_grad_norm:
                raise DataError("task.max_grad_norm=0 would stop all learning. For none, use null.")
        if self.precision not in ("float32", "bfloat16"):
            raise DataError(f"task.precision must be float32 or bfloat16, not {self.precision!r}.")

    def rate(self, step: int, per_round: int) -> float:
        """At a client's step, counted from 0 over all rounds."""
        rate = self.lr / (1 + self.decay * step) if self.optimizer == "rmsprop" else self.lr
        if self.cycle is None:
            return rate
        share = (step + 0.5) / (self.cycle * per_round) % 1
        return rate * min(share / _RISE, (1 - share) / (1 - _RISE))


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.empty(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise DataError(f"device={name} cannot be used: {reason}.") from None
    return torch.device(name)


def to_array(tensor: Tensor) -> NDArray[Any]:
    """A copy. NumPy has no bfloat16, and float32 holds it exactly."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return tensor.detach().to("cpu", dtype).numpy().copy()


class Supervised(Task):
    """Classification. Only trainable tensors and buffers travel, and a tied tensor only once."""

    def __init__(
        self,
        build: Callable[[], nn.Module],
        train: Rows,
        test: Rows,
        parts: Sequence[Indices],
        federation: Federation,
        recipe: Recipe,
    ) -> None:
        self._seed, self._recipe, self._parts = federation.seed, recipe, parts
        self._device = device = pick_device(federation.device)
        self.device = str(device)
        with self._seeded():
            self._model = build().to(device)
        self._train, self._test = (Rows(*(x.to(device) for x in rows)) for rows in (train, test))
        saved = self._model.state_dict()
        self._trainable = {n: p for n, p in self._model.named_parameters() if p.requires_grad}
        buffers = {name: b for name, b in self._model.named_buffers() if name in saved}
        self._shared = {**self._trainable, **buffers}
        self._algorithm = ALGORITHMS[federation.algorithm["name"]](self._trainable, federation)
        beside = self._algorithm.initial()
        self.buffers = frozenset({*buffers, *beside})
        self.parameters = sum(tensor.numel() for tensor in self._trainable.values())
        self._initial = self._read() | beside
        # Each takes a training batch's indices and rows, and returns the rows to train on.
        self.filters: list[Callable[[Tensor, Rows], Rows]] = []
        self._poisoner: Poisoner | None = None

    @property
    def _data(self) -> object:
        return self._train, self._test

    @contextmanager
    def _seeded(self, *stream: int) -> Iterator[None]:
        """Fix torch's randomness and threads, and give the caller's own back afterwards."""
        threads, device = torch.get_num_threads(), self._device
        cudnn: Any = torch.backends.cudnn
        repeatable = cudnn.deterministic
        devices = [] if device.type == "cpu" else [device.index or 0]
        with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
            seed = int(np.random.SeedSequence([self._seed, *stream]).generate_state(1)[0])
            (torch if devices else torch.default_generator).manual_seed(seed)
            torch.set_num_threads(self._recipe.threads or threads)
            cudnn.deterministic = True
            try:
                yield
            finally:
                torch.set_num_threads(threads)
                cudnn.deterministic = repeatable

    def _read(self) -> Arrays:
        return {name: to_array(tensor) for name, tensor in self._shared.items()}

    def _write(self, arrays: Arrays) -> None:
        with torch.no_grad():
            for name, tensor in self._shared.items():
                tensor.copy_(torch.tensor(arrays[name]))

    def _lengths(self, client: int) -> tuple[int, int]:
        """Minibatches in a pass and in a round."""
        rows, recipe = len(self._parts[client]), self._recipe
        # BatchNorm cannot train on one row, so a lone last row joins the batch before it.
        lone = rows > 1 and rows % recipe.batch_size == 1
        per_pass = math.ceil(rows / recipe.batch_size) - lone
        return per_pass, recipe.steps or recipe.epochs * per_pass

    def summed_rate(self, client: int) -> float:
        """The learning rates of a client's steps in the first round, added up."""
        steps = self._lengths(client)[1]
        return sum(self._recipe.rate(step, steps) for step in range(steps))

    def _batches(self, client: int, round_: int) -> Iterator[Tensor]:
        """A round takes up the client's shuffled passes where the round before it stopped."""
        rows, size = self._parts[client], self._recipe.batch_size
        per_pass, count = self._lengths(client)
        order = None
        for position in range((round_ - 1) * count, round_ * count):
            epoch, index = divmod(position, per_pass)
            if order is None or index == 0:
                shuffled = np.random.default_rng([self._seed, client, epoch]).permutation(rows)
                order = torch.from_numpy(shuffled).to(self._device)
            yield order[index * size : (index + 1) * size if index + 1 < per_pass else None]

    def _optimizer(self) -> torch.optim.Optimizer:
        recipe, parameters = self._recipe, self._trainable.values()
        lr, decay = recipe.lr, recipe.weight_decay
        # Fused steps are faster and round otherwise, so float32 runs would not resume bit for bit.
        fused = recipe.precision != "float32" or None
        if recipe.optimizer in ("adam", "adamw"):
            kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
            return kind(parameters, lr, weight_decay=decay, fused=fused)
        if recipe.optimizer == "muon":
            return Muon(parameters, lr, recipe.momentum, decay)
        if recipe.optimizer == "rmsprop":  # With Keras's constants, as in BatchCrypt's paper.
            return torch.optim.RMSprop(parameters, lr, 0.9, 1e-7, decay, recipe.momentum)
        return torch.optim.SGD(parameters, lr, recipe.momentum, weight_decay=decay, fused=fused)

    def _outputs(self, inputs: Tensor) -> Tensor:
        if self._recipe.precision == "float32":
            return self._model(inputs)
        with torch.autocast(self._device.type, torch.bfloat16):
            return self._model(inputs).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(-1)

    def initial(self) -> Arrays:
        return dict(self._initial)

    def _rows(self, indices: Tensor, test: bool) -> Rows:
        return Rows(*(tensor[indices] for tensor in (self._test if test else self._train)))

    def _count(self, test: bool) -> int:
        return len((self._test if test else self._train).targets)

    def _training_rows(self, batch: Tensor) -> Rows:
        rows = self._rows(batch, False)
        for each in self.filters:
            rows = each(batch, rows)
        return rows

    def sample(self, test: bool, most: int | None = None) -> Iterator[Rows]:
        """Batches of random test rows, or of random rows that clients hold."""
        held = np.arange(self._count(True)) if test else np.concatenate(self._parts)
        drawn = torch.from_numpy(np.random.default_rng(self._seed).permutation(held)[:most])
        return (self._rows(indices, test) for indices in drawn.split(_SCORING_BATCH))

    @contextmanager
    def loaded(self, arrays: Arrays) -> Iterator[nn.Module]:
        """The module with these weights, in evaluation mode and under the run's seed."""
        with self._seeded():
            self._write(arrays)
            yield self._model.eval()

    def forward(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The outputs and the targets, as `loss` takes them."""
        return self._outputs(rows.inputs), rows.targets

    def poison(self, poison: Poison) -> None:
        with self.loaded(self._initial), torch.no_grad():
            sample = next(self.sample(test=True))
            self._poisoner = Poisoner(poison, self._parts, sample, self.forward, self._seed)
        self.filters.append(self._poisoner)

    def attack_scores(self, arrays: Arrays) -> dict[str, float]:
        if not self._poisoner:
            return {}
        with self.loaded(arrays), torch.no_grad():
            return self._poisoner.scores(self.sample(test=True), self.forward)

    def _batch_loss(self, batch: Tensor) -> Tensor:
        return self.loss(*self.forward(self._training_rows(batch)))

    def _step(self, batch: Tensor, optimizer: torch.optim.Optimizer, local: LocalRound) -> Tensor:
        optimizer.zero_grad()
        loss = self._batch_loss(batch)
        loss.backward()
        if self._recipe.max_grad_norm:
            nn.utils.clip_grad_norm_(self._trainable.values(), self._recipe.max_grad_norm)
        optimizer.step()
        return loss

    def _fit(self, arrays: Arrays, batches: Iterator[Tensor], local: LocalRound) -> Trained:
        self._write(arrays)
        self._model.train()
        optimizer, total, seen = self._optimizer(), torch.zeros((), device=self._device), 0
        recipe, algorithm, done = self._recipe, self._algorithm, (local.round - 1) * local.steps
        algorithm.begin(arrays, local, optimizer)
        for local.step, batch in enumerate(batches):
            if recipe.decay or recipe.cycle:  # Otherwise a user's own step may set the rate.
                optimizer.param_groups[0]["lr"] = recipe.rate(done + local.step, local.steps)
            loss = self._step(batch, optimizer, local)
            total, seen = total + loss.detach() * len(batch), seen + len(batch)
        arrays = self._read() | algorithm.finish(local)
        weight = algorithm.weight(len(self._parts[local.client]))
        return Trained(arrays, weight, {"loss": total.item() / seen}, local._stored())

    def train(self, arrays: Arrays, client: int, round_: int, state: bytes = b"") -> Trained:
        local = LocalRound(client, round_, self._lengths(client)[1], arrays, self._trainable, state)
        with self._seeded(round_, client):
            return self._fit(arrays, self._batches(client, round_), local)

    def _row_losses(self, batch: Tensor) -> Tensor:
        """Each by itself, since a mean over the batch may weigh one row by the others."""
        each = torch.vmap(lambda output, target: self.loss(output[None], target[None]))
        inputs, targets = self._training_rows(batch)
        return each(self._model(inputs), targets)

    def clipped_gradients(self, arrays: Arrays, client: int, config: Mapping[str, Any]) -> Trained:
        rows = torch.as_tensor(self._parts[client])
        with self._seeded():
            self._write(arrays)
            sums, metrics = clipped_gradients(
                self._model, lambda batch: self._row_losses(rows[batch]), len(rows), config
            )
        return Trained({name: to_array(sums[name]) for name in self._shared}, 1.0, metrics)

    def check_rows(self) -> list[int]:
        rows = torch.as_tensor(np.concatenate([part[:3] for part in self._parts])[:3])
        config = {"privacy-clip": 1.0, "privacy-sampling": 1.0}
        try:
            for count in {1, len(rows)}:  # No other axis can have both lengths.
                with self._seeded():
                    clipped_gradients(
                        self._model, lambda at: self._row_losses(rows[at]), count, config
                    )
        except RuntimeError as error:
            reason = str(error).partition("\n")[0].partition(". ")[0]
            raise DataError(
                f"Opacus cannot give this model's gradients by row: {reason}."
            ) from None
        with self._seeded(), torch.no_grad():
            self._model.eval()
            alone = torch.cat([self._row_losses(row) for row in rows.split(1)])
            together = self._row_losses(rows)
        slack = max(1e-3, 8 * torch.finfo(next(iter(self._trainable.values())).dtype).eps)
        if not alone.allclose(together, slack, 1e-5, equal_nan=True):
            raise DataError("privacy=row needs a model that does not mix the rows of a batch.")
        return [len(part) for part in self._parts]

    def warm_up(self) -> None:
        local = LocalRound(0, 1, 1, self._initial, self._trainable, b"")
        with self._seeded():
            self._fit(self._initial, iter([next(self._batches(0, 1))]), local)

    def outputs(self, arrays: Arrays) -> Tensor:
        """The model's outputs on the test rows."""
        with self.loaded(arrays), torch.no_grad():
            return torch.cat([self._outputs(x) for x in self._test.inputs.split(_SCORING_BATCH)])

    def measure(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        right = int((self.predict(outputs) == targets).sum())
        scored = int((targets != PADDING).sum())
        return {"accuracy": right / scored, "loss": self.loss(outputs, targets).item()}

    def score(self, arrays: Arrays) -> dict[str, float]:
        return self.measure(self.outputs(arrays), self._test.targets)

    def export(self, arrays: Arrays) -> Arrays:
        self._write(arrays)
        saved = self._model.state_dict().items()  # A module's extra state may be any object.
        return {name: to_array(tensor) for name, tensor in saved if isinstance(tensor, Tensor)}
