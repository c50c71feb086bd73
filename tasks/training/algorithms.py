"""FedProx and SCAFFOLD, as changes to the gradients before each step of any optimiser."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..interface import Arrays, DataError, Federation
from .local_round import LocalRound


class Algorithm:
    """Federated averaging, which changes nothing."""

    def __init__(self, parameters: Mapping[str, Tensor], federation: Federation) -> None:
        self._parameters, self._federation = parameters, federation

    def initial(self) -> Arrays:
        """Tensors that travel beside the model's, and take the plain mean."""
        return {}

    def begin(self, arrays: Arrays, local: LocalRound, optimizer: Optimizer) -> None:
        """Before a client's first step."""

    def finish(self, local: LocalRound) -> Arrays:
        """The client's new values of the tensors in `initial`."""
        return {}

    def weight(self, rows: int) -> float:
        return rows


class _Correcting(Algorithm, ABC):
    """Acts inside the optimiser's step, so that it also serves a user's `train_step`."""

    @abstractmethod
    def correct(self, local: LocalRound) -> None:
        """Between the backward pass and the step."""

    def _refuse(self, reason: str) -> NoReturn:
        name = self._federation.algorithm["name"]
        raise DataError(f"algorithm={name} acts in optimizer.step(), and train_step {reason}.")

    def begin(self, arrays: Arrays, local: LocalRound, optimizer: Optimizer) -> None:
        def before_step(_: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if any(map(callable, [*args, *kwargs.values()])):
                self._refuse("gives that a closure, which would discard the correction")
            self._steps += 1
            self.correct(local)

        self._steps = 0
        optimizer.register_step_pre_hook(before_step)

    def finish(self, local: LocalRound) -> Arrays:
        tensors = self._parameters.items()
        if not (self._steps or all(p.equal(local.received[name]) for name, p in tensors)):
            self._refuse("changes the model without it")
        return {}


def _add_to_gradient(parameter: Tensor, term: Tensor) -> None:
    term = term.to(parameter.dtype)
    parameter.grad = term.clone() if parameter.grad is None else term + parameter.grad


class FedProx(_Correcting):
    """Adds mu / 2 * |y - x|**2 to the loss, for the client's model y and the global one x."""

    def correct(self, local: LocalRound) -> None:
        mu = self._federation.algorithm["mu"]
        for name, parameter in self._parameters.items():
            _add_to_gradient(parameter, mu * (parameter.detach() - local.received[name]))


class Scaffold(_Correcting):
    """Adds c - c_i to each gradient, where c is the mean of all the clients' control variates c_i.

    The new c_i is the mean of the round's uncorrected gradients. Under plain SGD that equals the
    paper's option II, c_i - c + (x - y) / (steps * lr), and it needs no constant rate.
    """

    def _zeros(self) -> dict[str, Tensor]:
        return {
            f"scaffold.{name}": torch.zeros_like(p, dtype=torch.promote_types(p.dtype, torch.float))
            for name, p in self._parameters.items()
        }

    def initial(self) -> Arrays:
        return {name: zeros.cpu().numpy() for name, zeros in self._zeros().items()}

    def begin(self, arrays: Arrays, local: LocalRound, optimizer: Optimizer) -> None:
        super().begin(arrays, local, optimizer)
        self._arrays, self._sums = arrays, self._zeros()
        self._own = local.state.pop("scaffold", None) or self._zeros()
        self._terms = {n: torch.tensor(arrays[n]).to(own) - own for n, own in self._own.items()}

    def correct(self, local: LocalRound) -> None:
        for name, parameter in zip(self._sums, self._parameters.values(), strict=True):
            if parameter.grad is not None:
                self._sums[name] += parameter.grad
            _add_to_gradient(parameter, self._terms[name])

    def finish(self, local: LocalRound) -> Arrays:
        super().finish(local)
        new = {name: total / self._steps for name, total in self._sums.items()}
        local.state["scaffold"] = new = new if self._steps else self._own
        share = self._federation.share  # The mean is over a round's clients, and c over all.
        return {n: self._arrays[n] + share * (new[n] - self._own[n]).cpu().numpy() for n in new}

    def weight(self, rows: int) -> float:
        """As in the paper. With other weights, c would need the total weight of each round."""
        return 1


ALGORITHMS: dict[str, type[Algorithm]] = {
    "fedavg": Algorithm,
    "fedprox": FedProx,
    "scaffold": Scaffold,
}
