"""What anybody can do: encrypt with the public key, and compute on the arrays as on NumPy's."""

import math
import secrets
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NoReturn, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from ..bigint import Integer, Residues, SquareRing, spread
from ..common import ConfigError, InputError, MessageError, check_whole, counted, thread_count
from ..encoding import Integers, encode, encode_factors, encode_reciprocals, magnitude, objects
from . import core

_KEY_MAGIC, _MAGIC = b"PAP\x01", b"PAA\x01"
_HEADER = struct.Struct(f"<4s{core.FINGERPRINT_BYTES}sHHB")  # Then scale, bound's bits, ndim.
_MOST_SCALE = 0xFFFF
_OPERATORS = {
    np.add: "add",
    np.subtract: "sub",
    np.negative: "neg",
    np.multiply: "mul",
    np.divide: "truediv",
    np.matmul: "matmul",
}
Axes = int | tuple[int, ...] | None


def import_phe() -> Any:
    try:
        import phe
    except ModuleNotFoundError as error:
        error.msg = "to_phe and from_phe need phe. Install blindsum with its extra 'phe'."
        raise
    return phe


@dataclass(frozen=True, repr=False)
class PublicKey:
    """The modulus, and this process's settings for using it. Keys are equal if their moduli are.

    randomness: "fast" adds an assumption (see docs/paillier.md), and "textbook" none.
    fraction_bits: floats are rounded to multiples of 2**-fraction_bits.
    workers: threads, or None for every core and GPU.
    insecure: accept a modulus under 2048 bits.
    """

    n: int
    _: KW_ONLY
    randomness: Literal["fast", "textbook"] = field(default="fast", compare=False)
    fraction_bits: int = field(default=32, compare=False)
    workers: int | None = field(default=None, compare=False)
    insecure: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.n, int) or self.n < 0 or self.n % 2 == 0:
            raise ConfigError("A Paillier modulus is a positive, odd int.")
        core.check_length(self.bits, self.insecure)
        if self.randomness not in ("fast", "textbook"):
            raise ConfigError(f"randomness is {self.randomness!r}. Use 'fast' or 'textbook'.")
        fraction_bits = check_whole("fraction_bits", self.fraction_bits, 1, 512)
        object.__setattr__(self, "fraction_bits", fraction_bits)
        thread_count(self.workers)

    @property
    def bits(self) -> int:
        return self.n.bit_length()

    def __repr__(self) -> str:
        return f"PublicKey({self.bits} bits, {core.fingerprint(self.n).hex()})"

    def configure(self, **settings: Any) -> Self:
        """The same key with other settings. Arrays follow those of the key that made them."""
        return replace(self, **settings)

    def encrypt(self, values: ArrayLike, *, bits: int = 64) -> "EncryptedArray":
        """Encrypt integers or floats below 2**bits in magnitude.

        The bound is public, so it is given here and not read from the values.
        """
        integers, scale, bound = self._encode(values, bits)
        n, ring = self.n, core.square_ring(self.n)
        table = core.public_table(n) if self.randomness == "fast" else None

        def job(chunk: Integers) -> Residues:
            if table is None:
                noise = core.textbook_noise(n, len(chunk))
            else:
                noise = table.powers(secrets.token_bytes(len(chunk) * table.places))
            return ring.multiply(ring.load(1 + m * n for m in chunk), noise)

        with counted("encrypt", integers.size):
            ciphertexts = _elementwise(job, (integers,), 128 if table else 16, self.workers)
        return EncryptedArray(self, ciphertexts, scale, bound, True)

    def _encode(self, values: ArrayLike, bits: int) -> tuple[Integers, int, int]:
        integers, scale = encode(values, self.fraction_bits)
        bound = _declared_bound(self, bits, scale)
        if magnitude(integers) > bound:
            raise InputError(f"A value is 2**{bits} or more in magnitude. Pass a larger `bits`.")
        return integers, scale, bound

    def to_bytes(self) -> bytes:
        """The modulus, without the settings."""
        return _KEY_MAGIC + core.write_numbers(self.n)

    @classmethod
    def from_bytes(cls, data: bytes, **settings: Any) -> Self:
        """The key that `to_bytes` wrote, with these settings."""
        (n,) = core.read_numbers(data, _KEY_MAGIC, 1, "public")
        return cls(n, **settings)

    def to_phe(self) -> Any:
        """The same key as a `phe.PaillierPublicKey`."""
        return import_phe().PaillierPublicKey(self.n)

    @classmethod
    def from_phe(cls, key: Any, **settings: Any) -> Self:
        """The key of a `phe.PaillierPublicKey`, with these settings."""
        return cls(int(key.n), **settings)


@dataclass(frozen=True, eq=False, repr=False)
class EncryptedArray:
    """Encrypted values, made by `PublicKey.encrypt`. It never changes; operations give new ones.

    Each ciphertext holds round(value * 2**scale). A public bound on those integers follows every
    operation, and one whose result could wrap around the modulus is refused.
    """

    public: PublicKey
    _values: Residues
    scale: int
    _bound: int
    # Whether the ciphertexts can leave this process without showing how they were computed.
    _fresh: bool = field(default=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _OPERATORS:
            return NotImplemented
        name, (first, *rest) = _OPERATORS[ufunc], inputs
        if first is self:
            return getattr(self, f"__{name}__")(*rest)
        return getattr(self, f"__r{name}__")(first)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        # Others, such as np.shape, work through this class's members.
        return (_FUNCTIONS.get(function) or function.__wrapped__)(*arguments, **options)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    @property
    def ndim(self) -> int:
        return self._values.ndim

    @property
    def size(self) -> int:
        return self._values.size

    @property
    def T(self) -> Self:
        return replace(self, _values=self._values.T)

    def reshape(self, *shape: Any) -> Self:
        """The same ciphertexts in another shape, as in NumPy."""
        return replace(self, _values=self._values.reshape(*shape))

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> Self:
        # Whoever has seen the ciphertexts could tell which were picked.
        return replace(self, _values=np.array(self._values[index], copy=None), _fresh=False)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("An encrypted array has no truth value. Decrypt it first.")

    def __repr__(self) -> str:
        return f"EncryptedArray(shape={self.shape}, scale={self.scale})"

    def __add__(self, other: "EncryptedArray | ArrayLike") -> Self:
        with counted("add", self._broadcast_size(other)):
            other = self._operand(other)
            scale = max(self.scale, other.scale)
            left, right = self._at_scale(scale), other._at_scale(scale)
            bound = left._bound + right._bound
            _check_room(self.public, bound, scale)
            values = self._map(self._ring.multiply, left._values, right._values, weight=0)
        return self._result(values, bound, scale)

    __radd__ = __add__

    def __neg__(self) -> Self:
        with counted("multiply", self.size, 1):
            values = self._map(self._ring.invert, self._values, weight=0)
        return self._result(values, self._bound, self.scale)

    def __sub__(self, other: "EncryptedArray | ArrayLike") -> Self:
        return self + -self._operand(other)

    def __rsub__(self, other: ArrayLike) -> Self:
        return -self + other

    def __mul__(self, other: ArrayLike) -> Self:
        return self._multiply(*self._factors(other))

    __rmul__ = __mul__

    def __truediv__(self, other: ArrayLike) -> Self:
        if isinstance(other, EncryptedArray):
            return self.__rtruediv__(other)
        return self._multiply(*encode_reciprocals(other, self.public.fraction_bits))

    def __rtruediv__(self, other: Any) -> NoReturn:
        raise TypeError("Paillier cannot divide by an encrypted array. The divisor must be clear.")

    def __matmul__(self, other: ArrayLike) -> Self:
        return self._matmul(other, on_left=True)

    def __rmatmul__(self, other: ArrayLike) -> Self:
        return self._matmul(other, on_left=False)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The encrypted sum over these axes, or over all."""
        axes = normalize_axis_tuple(tuple(range(self.ndim)) if axis is None else axis, self.ndim)
        values = np.moveaxis(self._values, axes, range(len(axes)))
        terms, shape = math.prod(values.shape[: len(axes)]), values.shape[len(axes) :]
        _check_room(self.public, self._bound * terms, self.scale)
        with counted("add", max(terms - 1, 0) * math.prod(shape)):
            total = self._fold(values.reshape(terms, *shape))
        total = np.expand_dims(total, axes) if keepdims else total
        return self._result(total, self._bound * terms, self.scale)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The encrypted mean over these axes, or over all."""
        total = self.sum(axis, keepdims=keepdims)
        if total.size and not self.size:
            raise InputError("There is no mean of no values.")
        return total / (self.size // total.size if total.size else 1)

    def histogram(self, bins: ArrayLike, length: int) -> Self:
        """The sum of this vector's values in each of `length` bins.

        `bins` gives each value's bin, or has a row of bins for each value, one for each feature.
        The result then has a row of sums for each feature.
        """
        bins = np.asarray(bins)
        if self.ndim != 1 or bins.ndim not in (1, 2) or len(bins) != len(self):
            raise InputError(f"Bins of shape {bins.shape} do not fit values of shape {self.shape}.")
        length = check_whole("length", length, 1)
        if bins.size and (bins.dtype.kind not in "iu" or bins.min() < 0 or bins.max() >= length):
            raise InputError(f"Bins must be whole numbers from 0 to below length, here {length!r}.")
        bound, columns = self._bound * len(self), np.atleast_2d(bins.T).astype(np.int64)
        _check_room(self.public, bound, self.scale)
        ring, flat = self._ring, self._values.ravel()

        def job(part: slice) -> Residues:
            chosen = columns[part]
            keys = (chosen + length * np.arange(len(chosen))[:, None]).ravel()
            sizes = np.bincount(keys, minlength=length * len(chosen))
            return ring.group_products(flat, np.argsort(keys) % max(len(flat), 1), sizes)

        with counted("histogram", bins.size):
            most = 2**15 // (len(flat) + 1) + 1
            sums = np.concatenate(spread(job, len(columns), most, self.public.workers, len(flat)))
        return self._result(sums.reshape(*bins.shape[1:], length), bound, self.scale)

    def rerandomize(self) -> Self:
        """The same values under new noise.

        The noise is always the textbook's. The fast kind covers only a subgroup, so the key holder
        could still read traces of the clear operands beneath it.
        """
        ring, n = self._ring, self.public.n
        with counted("encrypt", self.size):
            values = self._map(
                lambda x: ring.multiply(x, core.textbook_noise(n, len(x))), self._values, most=16
            )
        return replace(self, _values=values, _fresh=True)

    def to_bytes(self, *, rerandomize: bool = True) -> bytes:
        """A computed array is re-randomised first, unless that is turned off."""
        array = self.rerandomize() if rerandomize and not self._fresh else self
        n, bits = self.public.n, self._bound.bit_length()
        header = _HEADER.pack(_MAGIC, core.fingerprint(n), self.scale, bits, self.ndim)
        shape = struct.pack(f"<{self.ndim}I", *self.shape)
        return header + shape + core.write_ciphertexts(n, array._ciphertexts())

    @classmethod
    def from_bytes(cls, public: PublicKey, data: bytes) -> Self:
        """The array that `to_bytes` wrote under this key."""
        if len(data) < _HEADER.size or data[: len(_MAGIC)] != _MAGIC:
            raise MessageError("The bytes are not an encrypted array, or are of another version.")
        _, fingerprint, scale, bits, ndim = _HEADER.unpack_from(data)
        if fingerprint != core.fingerprint(public.n):
            raise MessageError("The array was encrypted under another key.")
        start = _HEADER.size + 4 * ndim
        if len(data) < start or ndim > 32 or bits > public.bits - 2:
            raise MessageError("The encrypted array's header is damaged.")
        shape = struct.unpack_from(f"<{ndim}I", data, _HEADER.size)
        if math.prod(max(1, side) for side in shape) >> 32:
            raise MessageError("The encrypted array's shape is damaged.")
        ciphertexts = core.read_ciphertexts(public.n, data, start, math.prod(shape))
        return cls._received(public, ciphertexts, scale, (1 << bits) - 1).reshape(shape)

    def to_phe(self) -> Any:
        """An object array of `phe.EncryptedNumber`, or one of them if there are no axes."""
        number = import_phe().EncryptedNumber
        array = self._at_scale(-(-self.scale // 4) * 4)  # phe's exponents are powers of 16.
        key, exponent = self.public.to_phe(), -array.scale // 4
        if array._bound > key.max_int:
            raise InputError("The values could pass n/3, the most that phe decodes.")
        numbers = [number(key, int(c), exponent) for c in array._ciphertexts()]
        return objects(numbers, self.shape)[()]

    @classmethod
    def from_phe(cls, public: PublicKey, numbers: Any, *, bits: int = 64) -> Self:
        """phe's numbers carry no bound: `bits` promises that all are below 2**bits in magnitude."""
        number, numbers = import_phe().EncryptedNumber, np.asarray(numbers, object)
        if not all(isinstance(x, number) and x.public_key.n == public.n for x in numbers.flat):
            raise InputError("from_phe takes phe's EncryptedNumbers, all under the key given.")
        scale = max([0, *(-4 * x.exponent for x in numbers.flat)])
        bound = _declared_bound(public, bits, scale)
        ciphertexts = [x.ciphertext(be_secure=False) for x in numbers.flat]
        array = cls._received(public, ciphertexts, scale, bound)
        shifts = objects([1 << (scale + 4 * x.exponent) for x in numbers.flat], array.shape)
        return array._result(array._powers(shifts), bound, scale).reshape(numbers.shape)

    @classmethod
    def _received(cls, public: PublicKey, numbers: list[Integer], scale: int, bound: int) -> Self:
        ring = core.square_ring(public.n)
        array = cls._loaded(public, numbers, scale, bound)
        if math.gcd(int(ring.integers(array._fold(array._values))[0]), public.n) != 1:
            raise MessageError("The encrypted array is damaged: it holds a non-ciphertext.")
        return array

    @classmethod
    def _loaded(cls, public: PublicKey, numbers: list[Integer], scale: int, bound: int) -> Self:
        ring = core.square_ring(public.n)
        parts = spread(lambda part: ring.load(numbers[part]), len(numbers), 1024, public.workers)
        return cls(public, np.concatenate(parts), scale, bound, True)

    def __reduce__(self) -> tuple[Any, ...]:
        # The limbs' width depends on the CPU, so a copy holds the numbers.
        numbers = self.public, self._ciphertexts(), self.scale, self._bound
        return self._restored, (numbers, self.shape, self._fresh)

    @classmethod
    def _restored(cls, numbers: tuple[Any, ...], shape: tuple[int, ...], fresh: bool) -> Self:
        return replace(cls._loaded(*numbers).reshape(shape), _fresh=fresh)

    def _broadcast_size(self, other: Any) -> int:
        shape = other.shape if isinstance(other, EncryptedArray) else np.shape(other)
        return math.prod(np.broadcast_shapes(self.shape, shape))

    @property
    def _ring(self) -> SquareRing:
        return core.square_ring(self.public.n)

    def _ciphertexts(self) -> list[Integer]:
        ring, flat = self._ring, self._values.ravel()
        parts = spread(lambda part: ring.integers(flat[part]), self.size, 1024, self.public.workers)
        return [c for part in parts for c in part]

    def _result(self, values: Residues, bound: int, scale: int) -> Self:
        return type(self)(self.public, values, scale, bound)

    def _map(
        self, job: Callable[..., Residues], *arrays: NDArray[Any], most: int = 512, weight: int = 1
    ) -> Residues:
        return _elementwise(job, arrays, most, self.public.workers, weight)

    def _fold(self, values: Residues) -> Residues:
        """The product along the first axis, as a tree so that every lane and core has work."""
        if len(values) == 0:
            return np.resize(self._ring.load([1]), values.shape[1:])
        while len(values) > 1:
            half = len(values) // 2
            pairs = self._map(self._ring.multiply, values[:half], values[half:][:half], weight=0)
            values = np.concatenate([pairs, values[2 * half :]]) if len(values) % 2 else pairs
        return values.reshape(values.shape[1:])

    def _operand(self, other: "EncryptedArray | ArrayLike") -> "EncryptedArray":
        if isinstance(other, EncryptedArray):
            if other.public.n != self.public.n:
                raise InputError("The two arrays were encrypted under different keys.")
            return other
        integers, scale = encode(other, max(self.scale, self.public.fraction_bits))
        shift = max(0, self.scale - scale)
        bound, ring, n = magnitude(integers) << shift, self._ring, self.public.n
        values = self._map(lambda x: ring.load(1 + (m << shift) * n for m in x), integers)
        return self._result(values, bound, scale + shift)

    def _factors(self, other: ArrayLike) -> tuple[NDArray[np.object_], int]:
        if isinstance(other, EncryptedArray):
            raise TypeError("Paillier cannot multiply two encrypted arrays. One must be clear.")
        # With that many more bits, no product is off by more than encryption's own rounding.
        spare = max(0, self._bound.bit_length() - self.scale)
        return encode_factors(other, self.public.fraction_bits, spare)

    def _multiply(self, factors: NDArray[np.object_], scale: int) -> Self:
        with counted("multiply", self._broadcast_size(factors), magnitude(factors).bit_length()):
            return self._times(factors, scale)

    def _at_scale(self, scale: int) -> Self:
        shift = scale - self.scale
        return self._times(objects([1 << shift], ()), shift) if shift else self

    def _times(self, factors: NDArray[np.object_], scale: int) -> Self:
        bound = self._bound * magnitude(factors)
        _check_room(self.public, bound, self.scale + scale)
        return self._result(self._powers(factors), bound, self.scale + scale)

    def _powers(self, exponents: NDArray[np.object_]) -> Residues:
        ring = self._ring
        return self._map(lambda x, e: ring.power(x, e.tolist()), self._values, exponents, most=256)

    def _matmul(self, other: ArrayLike, on_left: bool) -> Self:
        factors, scale = self._factors(other)
        places = np.arange(self.size).reshape(self.shape)
        if on_left:
            picks, exponents = _pair_terms(places, factors)
        else:
            exponents, picks = _pair_terms(factors, places)
        shape, terms, largest = picks.shape[:-1], picks.shape[-1], magnitude(factors)
        bound, outputs = self._bound * largest * terms, math.prod(shape)
        _check_room(self.public, bound, self.scale + scale)
        ring, flat, threads = self._ring, self._values.ravel(), thread_count(self.public.workers)
        if terms == 0 or outputs == 0:
            return self._result(np.resize(ring.load([1]), shape), bound, self.scale + scale)

        # With fewer outputs than threads, each long sum is cut into pieces.
        pieces = max(1, min(threads // outputs, terms // 256))
        rows = min(-(-outputs // threads), 2**21 // ((largest.bit_length() + 1) * (terms + 32)) + 1)
        batches = -(-outputs // rows)

        def product(item: int) -> Residues:
            piece, batch = divmod(item, batches)
            numbers = np.arange(batch * rows, min(outputs, (batch + 1) * rows))
            index = (*np.unravel_index(numbers, (1, *shape)), slice(piece, None, pieces))
            return ring.multi_power(flat, picks[None][index], exponents[None][index])

        def job(part: slice) -> Residues:
            return np.concatenate([product(item) for item in range(part.start, part.stop)])

        with counted("matmul", outputs * terms, largest.bit_length()):
            parts = spread(job, pieces * batches, 1, self.public.workers, rows * terms // pieces)
            total = self._fold(np.concatenate(parts).reshape(pieces, *shape))
        return self._result(total, bound, self.scale + scale)


def concatenate(arrays: Sequence[EncryptedArray], axis: int = 0) -> EncryptedArray:
    """As NumPy's. The result has the largest of the scales."""
    if not len(arrays) or not all(isinstance(array, EncryptedArray) for array in arrays):
        raise InputError("concatenate takes one or more encrypted arrays.")
    first, scale = arrays[0], max(array.scale for array in arrays)
    arrays = [first._operand(array)._at_scale(scale) for array in arrays]
    values = np.concatenate([array._values for array in arrays], axis)
    return first._result(values, max(array._bound for array in arrays), scale)


def _dot(a: Any, b: Any) -> EncryptedArray:
    if not np.ndim(a) or not np.ndim(b):
        return a * b
    if np.ndim(a) == 1 or np.ndim(b) <= 2:
        return a @ b
    rows = np.reshape(a, (*np.shape(a)[:-1], *[1] * (np.ndim(b) - 1), np.shape(a)[-1]))
    return (rows @ b)[..., 0, :]


def _average(a: Any, axis: int | None = None, weights: Any = None) -> EncryptedArray:
    if weights is None:
        return a.mean(axis)
    if isinstance(weights, EncryptedArray):
        raise TypeError("Paillier cannot divide by an encrypted array. The weights must be clear.")
    weights = np.asarray(weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise InputError(f"Weights of shape {weights.shape} do not fit {a.shape} on that axis.")
        weights = np.moveaxis(weights.reshape(-1, *[1] * (a.ndim - 1)), 0, axis)
    return (a * weights).sum(axis) / weights.astype(object).sum(axis)


_FUNCTIONS: dict[Any, Callable[..., EncryptedArray]] = {
    np.sum: EncryptedArray.sum,
    np.mean: EncryptedArray.mean,
    np.average: _average,
    np.dot: _dot,
    np.concatenate: concatenate,
    np.transpose: lambda a, axes=None: replace(a, _values=a._values.transpose(axes)),
    np.reshape: lambda a, shape: a.reshape(shape),
}


def _elementwise(
    job: Callable[..., Residues],
    arrays: tuple[NDArray[Any], ...],
    most: int,
    workers: int | None,
    weight: int = 1,
) -> Residues:
    """Broadcast the arrays, and run `job` on flat pieces of them, none longer than `most`."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    flat = [np.broadcast_to(array, shape).ravel() for array in arrays]
    parts = spread(
        lambda part: job(*(x[part] for x in flat)), math.prod(shape), most, workers, weight
    )
    return np.concatenate(parts).reshape(shape)


def _check_room(public: PublicKey, bound: int, scale: int) -> None:
    if bound.bit_length() > public.bits - 2 or scale > _MOST_SCALE:
        raise InputError(
            f"The result could overflow: it may need {bound.bit_length()} bits at scale {scale}, "
            f"and the key holds {public.bits - 2}. Use fewer products, fewer fraction_bits or a "
            "longer key."
        )


def _declared_bound(public: PublicKey, bits: int, scale: int) -> int:
    bound = (1 << (check_whole("bits", bits, 1, public.bits) + scale)) - 1
    _check_room(public, bound, scale)
    return bound


def _pair_terms(left: NDArray[Any], right: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Views with the shape of `left @ right` and one more axis, which lists each sum's terms."""
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[max(-2, -right.ndim)]:
        raise InputError(f"Shapes {left.shape} and {right.shape} do not fit a matrix product.")
    if right.ndim > 1:
        right = right.swapaxes(-1, -2)
        if left.ndim > 1:
            left, right = left[..., :, None, :], right[..., None, :, :]
    return tuple(np.broadcast_arrays(left, right))
