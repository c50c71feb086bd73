"""A stand-in for CuPy that runs the real kernels on the host, and NVRTC without a GPU."""

import ctypes
import functools
import re
import shutil
import subprocess
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

TESTS = Path(__file__).parent


class _Device(nullcontext):
    def __init__(self, index=0):
        super().__init__()
        self.id, self.attributes = index, {"MultiProcessorCount": 2}


def host_cupy(folder, devices=1):
    compiler = shutil.which("c++")
    if not compiler:
        pytest.skip("there is no C++ compiler")

    @functools.cache
    def module(code, options=()):
        kind = "montgomery" if "LIMBS" in code else "falkor"
        path = folder / re.sub(r"\W", "_", f"{kind}{options}")
        flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-I{TESTS.parent / 'crypto'}", *options]
        source = TESTS / "crypto" / f"{kind}_host.cpp"
        subprocess.run([compiler, *flags, source, "-o", path], check=True)
        library = ctypes.CDLL(str(path))

        def launch(name, grid, block, arguments):
            words = [a.ctypes.data if isinstance(a, np.ndarray) else int(a) for a in arguments]
            packed = (ctypes.c_uint64 * len(words))(*words)
            library.launch(name.encode(), *(*grid, 1)[:2], *block, packed)

        return SimpleNamespace(get_function=lambda name: functools.partial(launch, name))

    runtime = SimpleNamespace(
        getDeviceCount=lambda: devices, getDeviceProperties=lambda _: {"name": b"host"}
    )
    return SimpleNamespace(
        __version__="0",
        RawModule=module,
        asarray=np.array,
        asnumpy=np.array,
        zeros=np.zeros,
        cuda=SimpleNamespace(Device=_Device, runtime=runtime),
    )


def compile_log(source, architecture, *defines):
    """What ptxas says of a file, which must compile."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC's bindings are absent")
    try:
        _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    except RuntimeError:
        pytest.skip("the NVRTC library is absent")
    options = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *defines]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    return log
