"""Work that simulated parties share or put off is still charged to each of them."""

from blindsum.strategies.common import Meter, ahead, once_for, stage


def ticking():
    ticks = []
    return Meter(lambda: len(ticks)), ticks


def test_work_done_ahead_runs_once_when_it_is_wanted_and_is_offline_for_whoever_started_it():
    meter, ticks = ticking()
    with meter.active():
        with stage("protocol", 3):
            result = ahead(lambda: ticks.append(1) or "masks")
        assert not ticks
        with stage("encrypt", 4):
            assert result() == result() == "masks"
    assert {key: x for key, x in meter.drain().wall.items() if x} == {(3, "offline"): 1}


def test_only_the_very_same_objects_share_a_result():
    (meter, ticks), model, results = ticking(), bytes(9), []
    with meter.active():
        for party, data in enumerate([model, model, bytes(8)]):
            with stage("apply", party):
                results.append(once_for([data], lambda data=data: ticks.append(1) or len(data)))
    assert (results, len(ticks)) == ([9, 9, 8], 2)
    assert meter.drain().wall == {(party, "apply"): 1 for party in range(3)}
