"""SEAL's evaluator with its keys, and the steps that the BFV and CKKS circuits share."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..rlwe import Lattice, SecretKey, save, seal


def rotation(steps: int, ring: int) -> int:
    """The Galois element after which each slot holds what the slot `steps` further on held.

    SEAL numbers its slots by the powers of 3, and this counts by those of -3. They agree on even
    steps, and `fourier` says why odd ones need the second.
    """
    return pow(-3, steps % (ring // 2), 2 * ring)


def evaluation_keys(key: SecretKey, elements: Iterable[int]) -> list[bytes]:
    """The relinearisation key, and the rotation keys for these Galois elements."""
    generator = key.generator()
    relin = save(generator.create_relin_keys())
    return [relin, save(generator.create_galois_keys(sorted(set(elements))))]


class Steps(NamedTuple):
    """How to reach the diagonals at 0, `stride`, 2 `stride` and so on with two rotation keys."""

    stride: int
    babies: int

    @property
    def giant(self) -> int:
        return self.stride * self.babies

    def elements(self, ring: int) -> list[int]:
        return [rotation(self.stride, ring), rotation(self.giant, ring)]


class Evaluator:
    """It holds evaluation keys and nothing that decrypts. A level is a number of primes."""

    def __init__(self, lattice: Lattice, relin_keys: bytes, galois_keys: bytes) -> None:
        self.lattice, self.ring = lattice, lattice.ring
        self.seal = seal.Evaluator(lattice.context)
        self._relin = lattice.load(seal.RelinKeys, relin_keys, "relinearisation key")
        self._galois = lattice.load(seal.GaloisKeys, galois_keys, "set of rotation keys")
        self.levels: dict[int, Any] = {}
        level = lattice.context.first_context_data()
        while level is not None:
            self.levels[len(level.parms().coeff_modulus())] = level.parms_id()
            level = level.next_context_data()

    @cached_property
    def ckks_encoder(self) -> Any:
        return seal.CKKSEncoder(self.lattice.context)

    def plus(self, total: Any, term: Any) -> Any:
        """`term` itself, with `total` added unless that is None."""
        if total is not None:
            self.seal.add_inplace(term, total)
        return term

    def times(self, ciphertext: Any, plaintext: Any) -> Any:
        product = seal.Ciphertext()
        self.seal.multiply_plain(ciphertext, plaintext, product)
        return product

    def multiply(self, a: Any, b: Any) -> Any:
        product = seal.Ciphertext()
        if a is b:
            self.seal.square(a, product)
        else:
            primes = min(a.coeff_modulus_size(), b.coeff_modulus_size())
            self.seal.multiply(self.lower(a, primes), self.lower(b, primes), product)
        self.seal.relinearize_inplace(product, self._relin)
        return product

    def rotate(self, ciphertext: Any, steps: int) -> Any:
        return self._apply(ciphertext, rotation(steps, self.ring))

    def conjugate(self, ciphertext: Any) -> Any:
        """Under BFV this swaps the two halves of the slots."""
        return self._apply(ciphertext, 2 * self.ring - 1)

    def lower(self, ciphertext: Any, primes: int) -> Any:
        """A copy on this many primes."""
        lowered = seal.Ciphertext()
        self.seal.mod_switch_to(ciphertext, self.levels[primes], lowered)
        return lowered

    def baby_steps(self, ciphertext: Any, steps: Steps) -> list[Any]:
        babies = [ciphertext]
        while len(babies) < steps.babies:
            babies.append(self.rotate(babies[-1], steps.stride))
        return babies

    def dot(self, ciphertexts: Sequence[Any], plaintexts: Sequence[Any]) -> Any:
        """None stands for zero, among the plaintexts and as the result."""
        total = None
        for ciphertext, plaintext in zip(ciphertexts, plaintexts, strict=False):
            if plaintext is not None:
                total = self.plus(total, self.times(ciphertext, plaintext))
        return total

    def transform(
        self, ciphertext: Any, diagonals: Sequence[Any], steps: Steps, primes: int
    ) -> Any:
        """A matrix times the slots, by baby and giant steps. It finishes on `primes` primes.

        The diagonals are plaintexts in NTT form. The giant steps come after the products, so each
        diagonal must start that far back. A BFV `ciphertext` is used up.
        """
        babies, bfv = self.baby_steps(ciphertext, steps), not ciphertext.is_ntt_form()
        if bfv:
            for baby in babies:
                self.seal.transform_to_ntt_inplace(baby)
        total = None
        for start in reversed(range(0, len(diagonals), steps.babies)):
            if total is not None:
                total = self.rotate(total, steps.giant)
            if (term := self.dot(babies, diagonals[start:])) is not None:
                if bfv:
                    self.seal.transform_from_ntt_inplace(term)
                    term = self.lower(term, primes)
                total = self.plus(total, term)
        if not bfv:
            self.seal.rescale_to_inplace(total, self.levels[primes])
        return total

    def _apply(self, ciphertext: Any, element: int) -> Any:
        moved = seal.Ciphertext()
        self.seal.apply_galois(ciphertext, element, self._galois, moved)
        return moved
