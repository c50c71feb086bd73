import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from host_cuda import compile_log
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.masking import falkor, falkor_gpu
from blindsum.crypto.masking.falkor import Masking, new_key
from blindsum.crypto.masking.falkor_gpu import SOURCE, StreamGpu, find_gpu
from blindsum.crypto.masking.falkor_stream import sum_streams
from blindsum.sim.reproduce.experiment import Experiment
from blindsum.sim.reproduce.runner import reproduce

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def gpu(cupy):
    return StreamGpu(cupy)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_the_kernels_with_32_kib_of_tables_and_no_spills(architecture):
    log = compile_log(SOURCE, architecture)
    assert log.count(b"32768 bytes smem") == 2
    assert set(re.findall(rb"(\d+) bytes (?:spill|stack)", log)) == {b"0"}
    # A block has 65,536 registers at most.
    assert max(map(int, re.findall(rb"(\d+) registers", log))) * falkor_gpu._THREADS <= 65_536


@given(
    streams=st.lists(
        st.tuples(st.binary(min_size=32, max_size=32), st.sampled_from([8, 32, 64, 96, 128])),
        max_size=40,
    ),
    before=st.integers(1, 200),
    length=st.integers(1, 2500),
    word=st.sampled_from([np.uint32, np.uint64]),
)
def test_kernels_match_openssl_across_wraps_of_the_counter(gpu, streams, before, length, word):
    seeds = [key + (2**bits - before).to_bytes(16, "big") for key, bits in streams]
    assert np.array_equal(gpu.sum_streams(seeds, length, word), sum_streams(seeds, length, word))
    short = length % 300 + 1
    assert np.array_equal(gpu.sum_streams(seeds, short, bytewise=True), sum_streams(seeds, short))


def test_a_server_uses_a_gpu_that_passes_its_check(installed, monkeypatch):
    masking, keys = Masking(99, b"round 1"), [new_key() for _ in range(70)]
    expected = masking.mask_sum(keys, threads=1)
    monkeypatch.setattr(falkor, "sum_streams", None)
    monkeypatch.setattr(falkor_gpu, "_BATCH_BLOCKS", 1)
    assert np.array_equal(masking.mask_sum(keys), expected)


def test_a_gpu_that_computes_wrongly_is_not_used(installed, monkeypatch):
    table = falkor_gpu._round_table()
    table[200] ^= 1
    monkeypatch.setattr(falkor_gpu, "_round_table", lambda: table)
    masking, keys = Masking(99, b"round 1"), [new_key()]
    with pytest.warns(RuntimeWarning, match="differs from OpenSSL"):
        assert np.array_equal(masking.mask_sum(keys), masking.mask_sum(keys, threads=1))


def test_the_cpu_takes_over_when_the_gpu_runs_out_of_memory(installed, cupy, monkeypatch):
    def full(*_):
        raise MemoryError("out of memory")

    assert find_gpu()
    monkeypatch.setattr(cupy, "zeros", full)
    masking, keys = Masking(99, b"round 1"), [new_key()]
    with pytest.warns(RuntimeWarning, match="out of memory"):
        assert np.array_equal(masking.mask_sum(keys), masking.mask_sum(keys, threads=1))


def test_gpu_check_passes_right_kernels_and_says_when_it_cannot_run(installed, monkeypatch, capsys):
    main = runpy.run_path(str(HERE.parents[2] / "scripts" / "gpu-check"))["main"]
    monkeypatch.setattr(
        sys, "argv", ["gpu-check", "--clients", "9", "--words", "100", "--only", "falkor"]
    )
    assert main() == 0
    assert capsys.readouterr().out.count(": ok") == 11
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main() == 2


def test_figure_7_times_both_kernels_where_there_is_a_gpu(installed, tmp_path):
    tiny = {"values": {"9": {"values": 9}}, "clients": {"2": {"masks": 2}, "3": {"masks": 3}}}
    sheet = reproduce(replace(Experiment.load("falkor/figure7", "quick"), rows=tiny), tmp_path, {})
    for result in sheet.results.values():
        assert {result.figures[name].source for name in ("gpu", "gpu_bytewise")} == {"measured"}


def test_a_real_gpu_matches_openssl():
    real = find_gpu()
    if real is None:
        pytest.skip("there is no GPU, or CuPy is absent")
    seeds = [new_key() for _ in range(300)]
    assert np.array_equal(real.sum_streams(seeds, 186_657), sum_streams(seeds, 186_657))
