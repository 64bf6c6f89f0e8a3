from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.notebook
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_the_kinds_of_output_that_it_has_stored(path, monkeypatch):
    def shown(notebook):
        return [[sorted(out.data) for out in cell.get("outputs", []) if "data" in out] for cell in notebook.cells]

    monkeypatch.setenv("KPHI_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    stored = shown(notebook)
    assert shown(NotebookClient(notebook, timeout=300).execute()) == stored and any(stored)
