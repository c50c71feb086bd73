from blindsum.sim.benchmarks import privacy


def test_an_audit_bears_out_the_claim_and_catches_a_tenth_of_the_noise():
    tables = privacy.run(quick=True)
    assert all(len(row) == len(table.columns) for table in tables for row in table.rows)
    (_, claim, _, calibrated), (*_, cut) = tables[1].rows
    assert calibrated < claim < cut
