import numpy as np
import pytest

from blindsum.crypto.encoding import empty_vector


@pytest.mark.parametrize(
    ("count", "dtype"), [(0, "f4"), (2**20 - 1, "f4"), (2**20, "<u4"), (2**19 + 3, "f8")]
)
def test_a_vector_of_any_size_is_whole_and_writable(count, dtype):
    vector = empty_vector(count, dtype)
    vector[:] = np.arange(count)
    assert (vector.dtype, vector.flags.c_contiguous) == (dtype, True)
    np.testing.assert_array_equal(vector, np.arange(count))
    assert vector.nbytes < 2**22 or vector.ctypes.data % 2**21 == 0
