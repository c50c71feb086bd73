"""The kinds of experiment that time or size a cipher's own calls, with no protocol around them."""

import math
import random
from functools import partial

import numpy as np

from ...crypto.bigint import rsa
from ...crypto.common import Counts, counting
from ...crypto.masking import Masking, derive_seed, expected_masks, find_gpu, new_key, terms
from ...crypto.paillier import generate_keypair
from ...crypto.transciphering import CLIENT_KEY, EVALUATION_KEYS, Dealer, Flhhe
from ..common import interleave
from ..cost import Accelerator, presets
from ..reporting import MEASURED, PAPER, PROJECTED
from .experiment import Case
from .rounds import model
from .store import Result, Store


def masks(store: Store, case: Case) -> Result:
    """A Falkor server's sum of masks, and with a task the totals of a training run."""
    clients, words, gpu = case["masks"], case["values"], find_gpu()
    kernels = {"gpu": False, "gpu_bytewise": True} if case.get("bytewise") else {"gpu": False}
    kernels = kernels if gpu else {}

    def work() -> dict[str, float]:
        masking, keys = Masking(words, b"reproduce"), [new_key() for _ in range(clients)]
        calls = {"core": lambda: masking.mask_sum(keys, threads=1)}

        def on_gpu(bytewise: bool, count: int = clients) -> np.ndarray:
            assert gpu
            seeds = (derive_seed(key, masking.nonce) for key in keys[:count])
            return gpu.sum_streams(seeds, words, bytewise=bytewise)

        calls |= {name: partial(on_gpu, bytewise) for name, bytewise in kernels.items()}
        for name, bytewise in kernels.items():
            if not np.array_equal(on_gpu(bytewise, 2), masking.mask_sum(keys[:2], threads=1)):
                raise RuntimeError(f"The kernel for {name} gave a wrong sum of masks.")
        # Seconds of work need no warm-up.
        return interleave(calls, case["repeats"], warm_ups=int(clients * words < 2e9 or bool(gpu)))

    seconds = store.measure("masks", [clients, words, case["repeats"], len(kernels)], work)
    rate = clients * words * 8 / seconds["core"] / 1e9
    result = Result().add(MEASURED, seconds | {"core_gb_rate": rate})
    if not gpu:
        result.notes.append("No GPU was measured: that takes an NVIDIA device and the gpu extra.")
    if "task" in case:
        task = model(store, case)
        train = task["step"] * case["rows"] / clients / case["task.batch_size"]
        totals = {f"total_{k}": (train + seconds[k]) * case["rounds"] for k in seconds}
        result.add(PROJECTED, {"train": train, **totals})
        result.notes += filter(None, [task["remark"]])
    return result


def mask_counts(store: Store, case: Case) -> Result:
    """The masks that a FLASHE client makes in a round, and the dropout at which both kinds tie."""
    clients, rng = case["clients"], np.random.default_rng(case.get("seed", 0))
    orders = [rng.permutation(clients).tolist() for _ in range(case["draws"])]

    def counted(rate: float) -> tuple[float, float]:
        sets = [order[: round(clients * (1 - rate))] for order in orders]
        made = [[len(terms(s[:1], x) + terms(s, x)) for x in (False, True)] for s in sets]
        return tuple(np.mean(made, 0).tolist())

    result = Result()
    for source, prefix, count in (
        (MEASURED, "", counted),
        (PAPER, "theorem_", partial(expected_masks, clients)),
    ):
        if "dropout" in case:
            single, double = count(case["dropout"])
            result.add(source, {"single_masks": single, "double_masks": double}, prefix)
        else:
            # Double masking's excess rises until just under half of the clients have left.
            rates = np.arange(clients // 2 + 1) / clients
            excess = [double - single for single, double in map(count, rates)]
            result.add(source, {"tie_dropout": float(np.interp(0, excess, rates))}, prefix)
    return result


def exponents(store: Store, case: Case) -> Result:
    """FLASH's two products, with clear factors of `bits` bits, on one core and on each card."""
    bits, name = case["bits"], case["operation"]
    count = case["factor_bits"] // bits

    def work() -> Counts:
        public, _ = generate_keypair(2048, workers=1)
        draw, counts = random.Random(0), {}
        for size, counter in ((2, None), (count, counts)):  # The first compiles the kernels.
            factors = np.array([draw.getrandbits(bits) for _ in range(size * 8)], object)
            hidden = public.encrypt(np.arange(size))
            with counting(counter):
                _ = hidden * factors[:size], hidden @ factors.reshape(size, 8)
        return counts

    counted = store.measure("exponents", [bits, count], work)[name]
    cards = {card: Accelerator.load(card) for card in presets("accelerator")}
    rates = {f"{k}_rate": x.rates[name] * x.exponent_bits / bits for k, x in cards.items()}
    result = Result().add(MEASURED, {"core_rate": counted["count"] / counted["seconds"]})
    return result.add(PROJECTED, rates)


def operations(store: Store, case: Case) -> Result:
    """One of FLASH's nine operations on one core, and on each accelerator."""
    count, name = case["values"], case["operation"]

    def work() -> Counts:
        public, private = generate_keypair(2048, workers=1)
        signer, rng = rsa.RsaPrivateKey.generate(2048, workers=1), np.random.default_rng(0)
        counts: Counts = {}
        # The first turn builds the tables and compiles the kernels.
        for size, counter in ((math.isqrt(count), None), (count, counts)):
            factors = rng.integers(2**31, 2**32, (size, 8))
            digests = signer.public.digests(b"%d" % i for i in range(size))
            with counting(counter):
                hidden = public.encrypt(factors[:, 0])
                private.decrypt(hidden + hidden)
                _ = hidden * factors[:, 0], hidden @ factors, hidden.histogram(factors % 32, 32)
                blinded, blinds = signer.public.blind(digests)
                signer.public.unblind(signer.sign(blinded), blinds)
        return counts

    counted = store.measure("operations", count, work)[name]
    cards = {card: Accelerator.load(card).rates.get(name) for card in presets("accelerator")}
    result = Result().add(MEASURED, {"core_rate": counted["count"] / counted["seconds"]})
    return result.add(PROJECTED, {f"{card}_rate": rate for card, rate in cards.items()})


def keys(store: Store, case: Case) -> Result:
    """The sizes of what FLHHE's dealer hands out."""

    params = Flhhe(case["clients"], case.get("scheme.output", "bfv"), case.get("scheme.small_ring"))

    def work() -> dict[str, int | None]:
        dealer = Dealer(params)
        key, encrypted = dealer.enrol(0)
        sizes = list(
            map(len, params.parse(dealer.evaluation_keys(), EVALUATION_KEYS, "keys").parts)
        )
        _, symmetric, secret = params.parse(key.to_bytes(), CLIENT_KEY, "key").parts
        return {
            # BFV's two, then those of CKKS, and then the switching keys.
            "relinearisation_bytes": sum(sizes[0:4:2]),
            "rotation_bytes": sum(sizes[1:4:2]),
            "switching_bytes": sum(sizes[4:]) or None,
            "evaluation_bytes": sum(sizes),
            "secret_bytes": len(secret),
            "symmetric_bytes": len(symmetric),
            "encrypted_bytes": len(encrypted),
        }

    return Result().add(MEASURED, store.measure("keys", repr(params), work))
