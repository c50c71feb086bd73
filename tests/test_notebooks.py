import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def draws(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("name", ["compare_schemes", "analyse_a_sweep", "follow_an_update"])
def test_a_notebook_runs_from_top_to_bottom_and_draws(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    assert draws(notebook), "run scripts/notebooks"
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}})
    with TemporaryDirectory() as sockets:  # Another test could take a port before the kernel does.
        client.config.KernelManager.update(transport="ipc", ip=f"{sockets}/kernel")
        client.execute()
    assert draws(notebook)
