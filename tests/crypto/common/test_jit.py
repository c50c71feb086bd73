import os
import shutil
import subprocess
import sys
from pathlib import Path

import blindsum.crypto

PROGRAM = """
import numpy as np
from crypto.encoding import codec, packing, sparse
from crypto.masking import flashe
ring = packing.Ring(4, 3)
print(next(ring.unpack(ring.pack([np.array([1, 2, 3], np.uint32)]))) % 16)
"""


def test_kernels_run_where_nothing_can_be_written(tmp_path):
    source = Path(blindsum.crypto.__file__).parent
    shutil.copytree(source, tmp_path / "crypto", ignore=shutil.ignore_patterns("__pycache__"))
    # Root ignores permissions, so a file stands wherever a cache's folder would be made.
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    env = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=env | {"HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == "[1 2 3]", done.stderr


def test_postponed_kernels_call_each_other_and_are_compiled_before_a_meter_starts():
    code = """
import sys
import numpy as np
from blindsum.crypto.common import postponing_kernels
from blindsum.strategies.common import Meter
with postponing_kernels():
    from blindsum.crypto.committee import ntt
    assert "numba" not in sys.modules
    forward = ntt._forward
    with Meter().active():
        assert ntt._forward.signatures
values = np.eye(1, ntt.DEGREE)[0]
forward(values, ntt._roots(1), 3.0)
assert (values == 3).all()  # A constant polynomial.
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_kernel_is_compiled_by_the_shared_decorator():
    files = Path(blindsum.crypto.__file__).parent.rglob("*.py")
    assert [file.name for file in files if "cache=True" in file.read_text()] == ["jit.py"]
