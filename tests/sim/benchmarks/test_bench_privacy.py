import os

import pytest

from blindsum.sim.benchmarks import privacy


@pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
def test_an_audit_bears_out_the_claim_and_catches_a_tenth_of_the_noise():
    tables = privacy.run(quick=True)
    assert all(len(row) == len(table.columns) for table in tables for row in table.rows)
    (_, claim, _, calibrated), (*_, cut) = tables[1].rows
    assert calibrated < claim < cut
