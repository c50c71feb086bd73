"""FLHHE's way into CKKS through the whole protocol, on a small ring."""

import numpy as np
import pytest

from blindsum.crypto.common import ConfigError
from blindsum.strategies.interface import PublicParameters, breaches
from blindsum.strategies.model import Layout
from blindsum.strategies.protocol import registry
from support import Federation, clear_mean

CKKS = {"name": "flhhe", "output": "ckks", "small_ring": 1024}


def test_weighted_rounds_give_the_clear_mean_though_a_client_drops_out():
    federation = Federation(4, CKKS, accept="flhhe", insecure=True)
    federation.loses = lambda party, round_, asked: (
        (party, round_, asked.get("upload")) == (1, 2, True)
    )
    federation.run(2, insecure=True)
    expected = clear_mean(range(4), 1) + clear_mean([0, 2, 3], 2)
    np.testing.assert_allclose(federation.model(), expected, atol=1e-4)


@pytest.mark.parametrize("output", ["bfv", "ckks"])
def test_only_a_small_ring_is_marked_insecure_and_both_sides_must_allow_it(output):
    terms, small = PublicParameters(Layout(()), 3), CKKS | {"output": output}
    assert not breaches(registry.build("flhhe", {"output": output}), terms)
    assert breaches(registry.build(small), terms)[0].startswith("rule 9: a ring of 1024")
    with pytest.raises(ConfigError, match="insecure"):
        Federation(3, small, accept="flhhe", insecure=True).run(1)
    with pytest.raises(ConfigError, match="insecure"):
        Federation(3, small, accept="flhhe").run(1, insecure=True)
