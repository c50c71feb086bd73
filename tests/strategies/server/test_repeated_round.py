"""A resumed run may repeat a round, which leaves files with different models of one version."""

import numpy as np
import pytest

from blindsum.crypto.common import RunError
from support import Federation, clear_mean, update


class DeathError(Exception):
    pass


def run(folder, online, shift, rounds=2, savers=None):
    """Each `shift` trains other updates. The server dies when `savers` have saved round 2."""
    federation = Federation(7, checkpoint=folder / "sites")
    federation.grid.offline = set(range(7)) - set(online)
    federation.update = lambda client, round_: update(client, round_ + shift)

    def loses(party, round_, request):
        if savers and (round_, request["do"]) == (2, "sync") and party not in savers:
            raise DeathError

    federation.loses = loses
    federation.run(rounds, checkpoint=folder / "server")
    return federation


def interrupt(folder, online, shift, savers):
    with pytest.raises(DeathError):
        run(folder, online, shift, savers=savers)


@pytest.mark.parametrize("rounds", [2, 3])
def test_after_two_deaths_all_sites_go_on_from_the_model_that_most_have(tmp_path, rounds):
    interrupt(tmp_path, range(4), 0, savers={0})
    interrupt(tmp_path, [1, 2, 3], 10, savers={1, 2})
    last = run(tmp_path, range(4), 20, rounds)
    expected = clear_mean(range(4), 1) + clear_mean([1, 2, 3], 12)
    expected += clear_mean(range(4), 23) * (rounds == 3)
    assert len(last.final) == 4
    np.testing.assert_allclose(last.model(), expected, atol=1e-4)


def test_the_model_whose_metrics_the_server_saved_is_the_only_one_that_counts(tmp_path):
    interrupt(tmp_path, range(7), 0, savers=range(4))
    finished = run(tmp_path, [4, 5, 6], 10)
    with pytest.raises(RunError, match="none that joined has it in its checkpoint"):
        run(tmp_path, range(4), 20)
    last = run(tmp_path, range(7), 20)
    assert len(last.final) == 7
    assert last.model().tobytes() == finished.model().tobytes()


def test_sites_that_restart_before_any_confirms_a_round_go_on_from_their_files(tmp_path):
    federation = Federation(8, checkpoint=tmp_path / "sites")
    for party, context in enumerate(federation.grid.contexts):
        context.node_config["partition-id"] = party % 4

    def restart(exchange):
        if (exchange.asked["do"], exchange.request.metadata.group_id) != ("sync", "1"):
            return [exchange.reply]
        if exchange.party == 3:
            federation.grid.offline = {0, 1, 2, 3}
        return []

    federation.grid.offline, federation.route = {4, 5, 6, 7}, restart
    federation.run(2, checkpoint=tmp_path / "server")
    expected = clear_mean(range(4), 1) + clear_mean(range(4), 2)
    np.testing.assert_allclose(federation.model(), expected, atol=1e-4)
