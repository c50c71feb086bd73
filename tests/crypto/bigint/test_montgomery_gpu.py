import random
import runpy
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from host_cuda import compile_log
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.bigint import engine, montgomery_gpu, rsa
from blindsum.crypto.bigint.montgomery_gpu import (
    SOURCE,
    MontgomeryGpu,
    Reference,
    agrees_with_python,
    find_gpus,
)
from blindsum.crypto.paillier import generate_keypair


@pytest.fixture(scope="module")
def gpu(cupy):
    return MontgomeryGpu(cupy)


@pytest.mark.parametrize(("architecture", "limbs", "bits"), [("sm_75", 37, 28), ("sm_90", 80, 26)])
def test_nvrtc_compiles_the_kernels_for_2048_bit_keys(architecture, limbs, bits):
    log = compile_log(SOURCE, architecture, f"-DLIMBS={limbs}", f"-DBITS={bits}", "-DDIGITS=2")
    assert all(b"entry function '%b'" % name in log for name in (b"products", b"powers"))


@pytest.mark.parametrize("bits", [1024, 2048])
def test_kernels_equal_pythons_integers_at_full_size_with_every_limb_full(gpu, bits):
    assert agrees_with_python(gpu, Reference(2**bits - 1, 2), 20, 30, random.Random(0))


@given(st.integers(2**254, 2**255 - 1), st.sampled_from([1, 2]), st.integers(0, 2**32))
def test_kernels_equal_pythons_integers_for_any_modulus(gpu, half, digits, seed):
    assert agrees_with_python(gpu, Reference(2 * half + 1, digits), 9, 5, random.Random(seed))


@pytest.mark.parametrize("digits", [1, 2])
def test_the_cores_give_the_very_limbs_that_a_gpu_does(gpu, digits):
    """The GPU's kernel never joins limbs, so this holds IFMA to the portable arithmetic."""
    draw = random.Random(digits)
    ring = Reference(draw.getrandbits(1023) | 1 << 1023 | 1, digits)
    bases = ring.rows([draw.randrange(ring.modulus) for _ in range(9)])
    arguments = ring.constants, ring.one, bases, np.arange(63, dtype=np.uint32).reshape(9, 7) % 8, 3
    assert np.array_equal(engine.kernels().powers(*arguments), gpu.powers(*arguments))


def test_powers_are_the_same_in_several_launches(gpu, monkeypatch):
    monkeypatch.setattr(montgomery_gpu, "_TABLE_BYTES", 5000)
    assert agrees_with_python(gpu, Reference(2**256 - 189, 2), 10, 3, random.Random(0))


def test_paillier_and_rsa_run_on_every_gpu(installed, monkeypatch):
    launches, launch = Counter(), MontgomeryGpu._launch

    def recorded(self, name, *arguments, **settings):
        launches[self._index, name] += 1
        return launch(self, name, *arguments, **settings)

    engine.warm_up(256, None)
    monkeypatch.setattr(MontgomeryGpu, "_launch", recorded)
    public, private = generate_keypair(256, insecure=True)
    x, w = np.arange(-300, 300), np.arange(1200).reshape(600, 2) - 99
    hidden = public.encrypt(x)
    assert np.array_equal(private.decrypt(hidden * x), x * x)
    assert np.array_equal(private.decrypt(hidden @ w), x @ w)
    assert np.array_equal(private.decrypt(hidden.histogram(x % 7, 7)), np.bincount(x % 7, x))
    assert len(launches) == 4
    launches.clear()
    key = rsa.RsaPrivateKey.generate(256)
    assert [pow(s, 65537, key.public.n) for s in key.sign(range(1, 99))] == list(range(1, 99))
    assert len(launches) == 4
    launches.clear()
    public.configure(workers=2).encrypt(x)
    assert not launches


def test_a_busy_device_gets_no_more_work():
    others_done, owners = threading.Event(), {}

    def job(part):
        owners[part.start] = threading.get_ident()
        if part.start == 0:
            assert others_done.wait(60)
        elif part.start == 19:
            others_done.set()

    engine.spread(job, 20, 1, 2)
    assert list(owners.values()).count(owners[0]) == 1


def test_a_gpu_that_computes_wrongly_is_not_used(installed, cupy, monkeypatch):
    monkeypatch.setattr(cupy, "asnumpy", lambda array: array ^ np.uint32(1))
    public, private = generate_keypair(256, insecure=True)
    with pytest.warns(RuntimeWarning, match="differ from Python's"):
        assert private.decrypt(public.encrypt(np.arange(99))).tolist() == list(range(99))


def test_the_cores_take_over_when_a_gpu_runs_out_of_memory(installed, cupy, monkeypatch):
    def full(*_):
        raise MemoryError("out of memory")

    engine.warm_up(256, None)
    monkeypatch.setattr(cupy, "zeros", full)
    public, private = generate_keypair(256, insecure=True)
    with pytest.warns(RuntimeWarning, match="out of memory"):
        assert private.decrypt(public.encrypt(np.arange(99))).tolist() == list(range(99))


def test_gpu_check_passes_right_montgomery_kernels(installed, monkeypatch, capsys):
    main = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "gpu-check"))["main"]
    arguments = ["--only", "paillier", "--key-bits", "256", "--values", "50"]
    monkeypatch.setattr(sys, "argv", ["gpu-check", *arguments])
    assert main() == 0
    assert capsys.readouterr().out.count(": ok") == 5


def test_a_real_gpu_equals_pythons_integers():
    if not find_gpus():
        pytest.skip("there is no GPU, or CuPy is absent")
    assert agrees_with_python(find_gpus()[0], Reference(2**2048 - 1, 2), 200, 64, random.Random(0))
