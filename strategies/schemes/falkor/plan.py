"""What every party of a Falkor turn derives from the settings: the encoding and the computation."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Any, Literal, cast

import numpy as np

from ....crypto import mpc
from ....crypto.common import derive
from ....crypto.encoding import PIECE, EncodedUpdate, Floats, Pieces, QuantizationGrid
from ....crypto.masking import KEY_BYTES, Masking, Stream, derive_seed
from ....crypto.mpc import bits_for, out_of_range, wide
from ...scheme import (
    ConfigError,
    ErrorBound,
    InputError,
    NoisyCodec,
    PartyContext,
    PublicParameters,
    RoundId,
    Update,
    check_flag,
    check_number,
    check_whole,
)

_CLIP = 16.0
_MAX_WEIGHT = 2.0**27
_VALUES, _ROW = 0, 1  # Channels of the nonce.


@dataclass(frozen=True)
class Settings:
    servers: int = 3
    open_sum: bool = False
    bits: int = 64
    noise: float = 0.0
    clip: float | None = None
    buffer_clip: float = 4096.0
    max_weight: float | None = None
    max_rounds: int = 1024
    condition: float = 1e4
    norm_bound: float | None = None
    weight_cap: float | None = None
    funnel_leaves: int = 0
    funnel_fan_in: int = 2

    def __post_init__(self) -> None:
        check_whole("scheme.servers", self.servers, 2, 64)
        check_flag("scheme.open_sum", self.open_sum)
        check_whole("scheme.bits", self.bits, 16, 64)
        check_number("scheme.noise", self.noise, "[0, inf)")
        if self.clip is not None:
            check_number("scheme.clip", self.clip, "[1e-9, 1e12]")
        check_number("scheme.buffer_clip", self.buffer_clip, "[1e-9, 1e12]")
        if self.max_weight is not None:
            check_number("scheme.max_weight", self.max_weight, "[1e-30, 1e36]")
        check_whole("scheme.max_rounds", self.max_rounds, 1, 2**14)
        check_number("scheme.condition", self.condition, "[1, 1e6]")
        if self.bits % 8:
            raise ConfigError(f"scheme.bits must be a multiple of 8, not {self.bits}.")
        if self.bits < 64 and not (self.open_sum and self.max_weight):
            raise ConfigError(
                f"scheme.bits={self.bits} has no room to compute on shares, or for just any "
                "sample count. Set scheme.open_sum=true, and scheme.max_weight somewhat above the "
                "sum of the clients' sample counts."
            )
        if self.noise and self.open_sum:
            raise ConfigError("scheme.noise is added on shares. Set scheme.open_sum=false.")
        check_whole("scheme.funnel_leaves", self.funnel_leaves, 0, 256)
        check_whole("scheme.funnel_fan_in", self.funnel_fan_in, 2, 256)
        self._check_bound()

    def _check_bound(self) -> None:
        if self.weight_cap is not None:
            check_number("scheme.weight_cap", self.weight_cap, "[1e-30, 1e36]")
        if self.norm_bound is None:
            if self.weight_cap:
                raise ConfigError(
                    "scheme.weight_cap is checked with the norm. Set scheme.norm_bound."
                )
            return
        check_number("scheme.norm_bound", self.norm_bound, "[1e-9, 1e11]")
        if self.open_sum:
            raise ConfigError("scheme.norm_bound is checked on shares. Set scheme.open_sum=false.")
        if self.clip and self.clip < 2 * self.norm_bound:
            raise ConfigError(
                "scheme.norm_bound needs a scheme.clip of twice itself or more, so that no update "
                "that passes can take the sum out of range. Raise scheme.clip, or leave it out."
            )

    @property
    def _funnel_levels(self) -> list[int]:
        """The number of nodes in each level of the funnel's tree, from the leaves."""
        levels = [self.funnel_leaves] if self.funnel_leaves else []
        while levels and levels[-1] > 1:
            levels.append(-(-levels[-1] // self.funnel_fan_in))
        return levels

    @property
    def noisy_levels(self) -> int:
        return 2 ** (self.bits - 2)


def shared_key(seat: PartyContext, party: int, transcript: bytes) -> bytes:
    """The 384-bit key of one client and one server, for clients that had this model and config."""
    return derive(seat.agree(party, b"falkor", KEY_BYTES), b"falkor" + transcript, KEY_BYTES)


@dataclass(frozen=True)
class FalkorPlan:
    """An upload is a vector of words for the model, and a row of wide numbers for the rest.

    The row holds the number of values clipped and the update's counts, whose sums are opened, and
    then the weight and the weighted extras.
    """

    settings: Settings
    terms: PublicParameters
    turn: RoundId

    @property
    def servers(self) -> range:
        """Their parties. The dealer's follows."""
        return range(self.terms.clients, self.terms.clients + self.settings.servers)

    @property
    def funnel(self) -> list[range]:
        """The parties of the funnel's tree, level by level from the leaves. They come last."""
        start = self.servers.stop + (not self.settings.open_sum)
        ends = accumulate(self.settings._funnel_levels, initial=start)
        return [range(*pair) for pair in pairwise(ends)]

    @property
    def max_weight(self) -> float:
        return self.settings.max_weight or _MAX_WEIGHT

    @property
    def weight_cap(self) -> float:
        """Under a norm bound no client may have more, so that none can put the sum out of range."""
        return self.settings.weight_cap or self.max_weight / self.terms.clients

    @property
    def solves(self) -> bool:
        """Whether the servers compute a Newton step."""
        return self._on_shares and self.terms.optimizer.name == "newton"

    @property
    def divides(self) -> bool:
        """Whether the servers compute the vector's mean."""
        return self._on_shares and not self.solves

    @property
    def keeps_moments(self) -> bool:
        return self.divides and self.terms.optimizer.name != "fedavg"

    @property
    def checks_norms(self) -> bool:
        return self.divides and self.settings.norm_bound is not None

    @cached_property
    def _on_shares(self) -> bool:
        return bool(self.terms.layout.count) and not self.settings.open_sum

    @property
    def clip(self) -> float:
        optimizer = self.terms.optimizer
        roomy = self.settings.open_sum or optimizer.name in ("fedavg", "newton")
        usual = _CLIP if roomy else min(_CLIP, optimizer.tau * 2**23)
        return self.settings.clip or max(usual, 2 * (self.settings.norm_bound or 0))

    @property
    def buffer_clip(self) -> float:
        """A norm is of the encoded words, so under a bound all must have one scale."""
        return self.clip if self.settings.norm_bound else self.settings.buffer_clip

    @property
    def rate(self) -> float:
        optimizer = self.terms.optimizer
        return 1.0 if optimizer.name == "fedavg" else optimizer.rate(self.turn.round)

    @cached_property
    def batches(self) -> list[range]:
        """The vector's words, in parts that are masked, sent and computed on one after another."""
        if self.solves:
            return [range(self._newton.words)]
        count, size = self.terms.layout.count, self._kind.BATCH
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    @property
    def groups(self) -> list[list[int]]:
        """The batches that share their exchanges, by their numbers from 1."""
        numbers, size = list(range(1, len(self.batches) + 1)), self._kind.AT_ONCE
        return [numbers[start : start + size] for start in range(0, len(numbers), size)]

    @property
    def _kind(self) -> type[mpc.Mean]:
        return mpc.Adaptive if self.keeps_moments else mpc.Mean

    @cached_property
    def maskings(self) -> list[Masking]:
        nonce, bits = self.turn.nonce(_VALUES), self.settings.bits
        return [Masking(len(part), nonce + part.start.to_bytes(8), bits) for part in self.batches]

    @property
    def _newton(self) -> mpc.Newton:
        n = self.terms.layout.sizes[0]
        trace = min(max(n * self.max_weight, 1), 2**48)  # Features of variance 1 stay within it.
        return mpc.Newton(n, condition=self.settings.condition, max_trace=trace)

    def step_job(self, batch: range) -> mpc.Mean | mpc.Newton:
        """What the servers compute from one batch."""
        layout, optimizer = self.terms.layout, self.terms.optimizer
        if self.solves:
            return self._newton
        buffers = np.array([tensor.buffer for tensor in layout.flat])
        sizes = np.diff(np.cumsum([0, *layout.sizes]).clip(batch.start, batch.stop))
        ranges: dict[str, Any] = {
            "buffers": np.repeat(buffers, sizes) if buffers.any() else None,
            "limit": self.clip,
            "buffer_limit": self.buffer_clip,
            "max_weight": self.max_weight,
        }
        if optimizer.name == "fedavg":
            return mpc.Mean(len(batch), **ranges)
        rule = cast(Literal["adam", "yogi", "adagrad"], optimizer.name.removeprefix("fed"))
        ranges |= {"max_rounds": self.settings.max_rounds, "beta1": optimizer.beta_1}
        if rule != "adagrad":
            ranges["beta2"] = optimizer.beta_2
        return mpc.Adaptive(len(batch), rule, tau=optimizer.tau, **ranges)

    def quotients(self, extras: int) -> mpc.Quotients:
        counters, clients = self.terms.layout.counters, self.terms.clients
        return mpc.Quotients(extras, counters, clients, self.max_weight, self.divides)

    def norm_check(self, count: int) -> mpc.NormCheck:
        assert self.settings.norm_bound
        limits = self.settings.norm_bound, self.clip, self.weight_cap, self.max_weight
        return mpc.NormCheck(count, self.terms.layout.count, self.terms.clients, *limits)

    def row_mask(self, key: bytes, count: int) -> wide.Row:
        stream = Stream(derive_seed(key, self.turn.nonce(_ROW)))
        return wide.unpack(stream.read(count * wide.BYTES, np.uint8).tobytes(), count)

    @property
    def _span(self) -> int:
        """The weights must sum to max_weight / 2**_span or more, or too few bits are left."""
        return mpc.SPAN if self.settings.bits == 64 else self.settings.bits // 2 - 6

    @property
    def _limits(self) -> list[float]:
        return [self.buffer_clip if t.buffer else self.clip for t in self.terms.layout.flat]

    @property
    def _levels(self) -> float:
        """What a weight of 1 sends for a value at its limit."""
        bits = self.settings.bits - 2 if self.settings.open_sum else mpc.VALUE_BITS
        return math.ldexp(1, bits - bits_for(self.max_weight))

    def error_bound(self) -> ErrorBound:
        """At the least total weight that is accepted. A greater one makes the error smaller."""
        clients, limit = self.terms.clients, max(self._limits, default=self.clip)
        rounding = 2.0**-24 if self.terms.layout.dtype == np.float32 else 2.0**-50
        if self.settings.open_sum:
            least = self.max_weight / 2**self._span
            return ErrorBound(rounding, clients * limit / (self._levels * least))
        # The reciprocal has 23 bits or more. Each client rounds its values, and the result is
        # blurred.
        return ErrorBound(rounding + 2.0**-22, (clients + 1) * limit * 2.0**-29)

    @property
    def _quantization(self) -> QuantizationGrid:
        return QuantizationGrid(self.terms.layout.sizes, np.array(self._limits) / self._levels)

    @property
    def _noisy(self) -> NoisyCodec:
        return NoisyCodec(self.terms, self.terms.clients, self.settings.noisy_levels)

    def upload(self, update: Update, client: int, keys: list[bytes]) -> tuple[list[bytes], int]:
        """The masked batches, and how many values were clipped."""
        if self.solves:
            hessian, gradient = self.terms.optimizer.newton_system(update.values)
            words = self._newton.encode(hessian * update.weight, gradient * update.weight)
            return [self.maskings[0].upload(client, keys, words, clients=None)], 0
        seed, dtype = [self.terms.seed, self.turn.round, client], np.dtype(np.int64)
        limits = np.array(self._limits)
        encoding = EncodedUpdate(
            update.values, update.weight, limits, self._quantization, seed, dtype
        )
        noisy = self.terms.privacy and self._noisy.encode(update.values, self.turn, dtype)
        pieces = iter(noisy or encoding)
        batches = [
            masking.upload_pieces(client, keys, islice(pieces, -(-masking.length // PIECE)))
            for masking in self.maskings
        ]
        return batches, encoding.clipped

    def counted_weight(self, weight: float) -> float:
        """What a client with this sample count weighs."""
        if self.checks_norms and self.settings.weight_cap:
            return min(weight, self.weight_cap)
        if weight > self.max_weight:
            raise InputError(
                f"its sample count, or weight, exceeds scheme.max_weight ({self.max_weight:g}). "
                "Set that somewhat above the sum of all the clients' weights"
            )
        if self.checks_norms and weight > self.weight_cap:
            raise InputError(
                "under scheme.norm_bound a sample count, or weight, may be scheme.max_weight over "
                f"the number of clients ({self.weight_cap:g}). Raise that, or set scheme.weight_cap"
            )
        return weight

    def decode(self, sums: Pieces, weight: Fraction, checked: bool = True) -> Floats:
        """The mean, from the opened sums."""
        layout, most = self.terms.layout, self.max_weight
        if self.terms.privacy:  # Each client weighs 1.
            return self._noisy.decode(sums, round(weight), self.turn, None)
        if not weight or (checked and layout.count and not most / 2**self._span <= weight <= most):
            raise out_of_range(most, self._span)
        return self._quantization.decode(sums, float(weight), layout.dtype)
