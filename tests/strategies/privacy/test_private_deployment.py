"""Privacy on real SuperNodes, where each message has a process of its own."""

import json
import os
import shutil

import numpy as np
import pytest

from blindsum.crypto.common import RunError
from example_consortium import APP, ExampleConsortium

PRIVATE = """
from functools import partial
from . import server

privacy = {"unit": "client", "epsilon": 8, "honest": 4}
server.SecureAggregation = partial(server.SecureAggregation, privacy=privacy)
app = server.app
"""


@pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
def test_sites_enter_a_run_in_their_accounts_and_refuse_one_beyond_their_limit(tmp_path):
    app = shutil.copytree(APP, tmp_path / "app")
    (app / "consortium/private.py").write_text(PRIVATE)
    project = app / "pyproject.toml"
    project.write_text(project.read_text().replace("consortium.server:", "consortium.private:"))
    consortium, lines = ExampleConsortium(tmp_path / "deployed", app), []
    accounts = [consortium.folder / name / "account.json" for name in consortium.names]
    for settings, account in zip(consortium.settings, accounts, strict=True):
        demand = {"unit": "client", "epsilon": 9, "account": str(account)}
        settings |= {f"blindsum-privacy-{key}": value for key, value in demand.items()}
    with consortium:
        config = consortium.config(scheme="committee", rounds=2)
        consortium.run(config, print)
        first = [json.loads(account.read_text()) for account in accounts]
        with pytest.raises(RunError, match="did not complete"):
            consortium.run(config, lines.append)
    assert [account["uploads"] for account in first] == [2] * 4
    assert [account["epsilon"] for account in first] == pytest.approx([8] * 4, abs=0.01)
    assert [json.loads(account.read_text()) for account in accounts] == first
    assert "epsilon" in "\n".join(lines)
    models = [saved["weights"] for saved in consortium.models().values()]
    assert len(models) == 4
    assert models[0].any()
    assert all(np.array_equal(model, models[0]) for model in models)
