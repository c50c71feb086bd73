"""A round of few clients has less of Rubato's noise, and so more steps than a full one."""

import numpy as np
import pytest

from blindsum.sim import secure_mean


@pytest.mark.parametrize("output", ["bfv", "ckks"])
def test_one_client_can_take_the_whole_range_when_most_are_absent(output):
    updates = np.zeros((12, 4))
    updates[0] = [1, -1, 0.5, 0]
    settings = {"output": output, "small_ring": 1024, "workers": 1, "insecure": True}
    result = secure_mean(updates, "flhhe", drop=range(3, 12), **settings)
    np.testing.assert_allclose(result.value, updates[0] / 3, atol=1e-4)
