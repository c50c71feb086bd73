"""What a training step knows of its client's round, and what the client keeps for the next."""

import io
import pickle
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..interface import Arrays, DataError


class LocalRound:
    """One client's training in one round, as the `train_step` of a `TorchTask` sees it.

    Attributes:
        client: The client's number, from 0.
        round: The round's number, from 1.
        step: This minibatch's place in the round, from 0.
        steps: The round's number of minibatches.
        state: The client's own dict, which is empty at first and lasts from round to round. It
            may hold tensors, numbers and text, and lists and dicts of them. It never travels.
    """

    client: int
    round: int
    step: int
    steps: int
    state: dict[str, Any]

    def __init__(
        self,
        client: int,
        round_: int,
        steps: int,
        arrays: Arrays,
        parameters: Mapping[str, Tensor],
        stored: bytes,
    ) -> None:
        self.client, self.round, self.step, self.steps = client, round_, 0, steps
        self._arrays, self._parameters = arrays, parameters
        self.state = {}
        if stored:
            device = next(iter(parameters.values())).device
            self.state = torch.load(io.BytesIO(stored), device, weights_only=True)

    @cached_property
    def received(self) -> dict[str, Tensor]:
        """The trainable tensors as the round found them, by name."""
        return {n: torch.tensor(self._arrays[n]).to(p) for n, p in self._parameters.items()}

    def _stored(self) -> bytes:
        if not self.state:
            return b""
        try:
            torch.save(self.state, file := io.BytesIO())
            file.seek(0)
            others = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            others = [str(error)]
        else:
            if not others:
                return file.getvalue()
        raise DataError(
            f"Client {self.client}'s state cannot be kept ({', '.join(sorted(others))}). It may "
            "hold tensors, numbers and text, and lists and dicts of them, as a state_dict() does."
        )
