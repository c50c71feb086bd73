from blindsum.sim import check_scheme


def test_unmasker_keeps_every_rule():
    assert check_scheme("unmasker")
