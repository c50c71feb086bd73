"""The manual's certificates and its way to run only approved code. BLINDSUM_SLOW=1 runs them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from example_consortium import APP, ExampleConsortium

ROOT = Path(__file__).parents[3]
PATIENCE = 600


class Certified(ExampleConsortium):
    def _start(self, name, program, *arguments):
        if program == "flower-superlink":
            manual = (ROOT / "docs/deployment.md").read_text("utf-8")
            commands = re.search(r"(?s)```\s*(openssl .*?)```", manual)[1]
            home = self.folder / name
            subprocess.run(
                ["sh", "-ec", commands.replace("HOST", "localhost")], cwd=home, check=True
            )
            self._certificate = home / "ca.crt"
            arguments += ("--ssl-ca-certfile", self._certificate)
            arguments += ("--ssl-certfile", home / "link.crt", "--ssl-keyfile", home / "link.key")
        return super()._start(name, program, *arguments)


@pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
def test_sites_train_the_app_that_they_approved_and_stop_at_a_changed_one(tmp_path):
    copy = shutil.copytree(APP, tmp_path / "app", copy_function=shutil.copyfile)
    consortium = Certified(tmp_path / "consortium", sites=3)
    with (copy / "consortium/client.py").open("a") as file:
        print(f"Path({str(tmp_path / 'ran')!r}).touch()", file=file)
    with consortium:
        consortium.run(consortium.config(rounds=1), print)
        assert len(consortium.models()) == 3
        consortium.submit(consortium.config(rounds=1), copy)
        for name in consortium.names:
            assert consortium._processes[name].wait(PATIENCE) == 1
            assert "has not approved" in (consortium.folder / name / "log.txt").read_text()
    assert not (tmp_path / "ran").exists()
