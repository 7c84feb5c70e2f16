"""Each notebook runs in IPython, to the results that it shows."""

import json
import os
import re
from pathlib import Path

import pytest
from processes import run_in_fork

nbformat = pytest.importorskip("nbformat")
pytest.importorskip("IPython")

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def execute(name, folder, record):
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    os.chdir(folder)
    shell = InteractiveShell.instance()
    with shell.display_trap, capture_output() as captured:  # In this order, a cell's last value is captured too.
        for cell in nbformat.read(NOTEBOOKS / name, as_version=4).cells:
            if cell.cell_type == "code":
                shell.run_cell(cell.source).raise_error()
    assert "SeqloaderWarning" not in captured.stdout + captured.stderr, captured.stderr
    pictures = sum("image/png" in output.data for output in captured.outputs)
    html = "".join(output.data.get("text/html", "") for output in captured.outputs)
    record.write_text(json.dumps([captured.stdout, pictures, html]))


class Run:
    """What a notebook showed, in a folder that it must leave empty."""

    def __init__(self, name, scratch):
        folder, record = scratch / "work", scratch / "record.json"
        folder.mkdir()
        run_in_fork(execute, name, folder, record, environment={"IPYTHONDIR": str(scratch / "ipython")})
        self.text, self.pictures, self.html = json.loads(record.read_text())
        assert not list(folder.iterdir())

    def lines_after(self, start):
        return [line.split() for line in re.findall(f"^{start} (.*)$", self.text, re.MULTILINE)]


def test_notebooks_are_valid_and_hold_no_outputs():
    paths = sorted(NOTEBOOKS.glob("*.ipynb"))
    assert [path.name[0] for path in paths] == ["1", "2", "3", "4"]  # Each has its own test below.
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_build_check_explore(tmp_path):
    run = Run("1_build_check_explore.ipynb", tmp_path)
    assert "80 pairs of ['Bolt', 'Bracket', 'Gear', 'Nut']" in run.text
    assert "Found: [(3, 'mismatch'), (45, 'mismatch'), (60, 'missing')]" in run.text
    assert "77 good pairs" in run.text
    assert "On both sides: []" in run.text
    assert "gone.png" in run.html
    assert run.pictures == 2


@pytest.mark.slow
def test_train_pack_train(tmp_path):
    run = Run("2_train_pack_train.ipynb", tmp_path)
    assert "24 of 24 batches are identical" in run.text
    [[after_files]] = run.lines_after("Validation loss after files:")
    [[after_shards]] = run.lines_after("Validation loss after shards:")
    assert float(after_shards) < min(float(after_files), 0.2)  # The best even gray scores over 0.3.
    assert run.pictures == 1


@pytest.mark.slow
def test_few_shot_noise_incremental(tmp_path):
    run = Run("3_few_shot_noise_incremental.ipynb", tmp_path)
    runs = run.lines_after("Runs:")
    assert len(runs) == 3 and all(batch == [batch[0]] * 5 + [batch[5]] * 5 for batch in runs)
    [episode] = run.lines_after("Episode:")
    first, second = episode[-2:]
    assert first != second and episode == [first, first, second, second, first, second]
    assert "360 distinct noise vectors in 360 samples" in run.text
    [accuracies] = run.lines_after("Accuracy by epoch:")
    assert float(accuracies[5]) <= 0.5 and float(accuracies[-1]) > 0.7
    assert run.pictures == 1


@pytest.mark.slow
def test_pix2pix(tmp_path):
    run = Run("4_pix2pix.ipynb", tmp_path)
    assert "Saved 16 pictures" in run.text
    [[line_f1]] = run.lines_after("line_f1")
    assert float(line_f1) > 0.6  # A blank page scores 0.
    assert run.pictures == 3
