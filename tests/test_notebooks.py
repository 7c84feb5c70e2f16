import re
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


class Run:
    """A notebook executed on this interpreter, in a folder that it must leave empty."""

    def __init__(self, name, folder):
        from jupyter_client import AsyncKernelManager
        from jupyter_client.kernelspec import KernelSpecManager

        class OwnKernel(AsyncKernelManager):
            def __init__(self, **settings):
                # With no folders to search, "python3" is this interpreter, whatever kernels are installed.
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **settings)

        notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
        client = nbclient.NotebookClient(notebook, timeout=600, kernel_manager_class=OwnKernel)
        client.execute(cwd=folder)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        # Apart from stderr, where a slow machine shows progress bars that end in no newline.
        self.text = "".join(output["text"] for output in outputs if output.get("name") == "stdout")
        self.pictures = sum("image/png" in output.get("data", {}) for output in outputs)
        self.html = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
        assert not list(folder.iterdir())
        assert not any("SeqloaderWarning" in output.get("text", "") for output in outputs)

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
    assert "Saved 16 pictures of 64 x 64 pixels" in run.text
    [[saved, blank]] = run.lines_after("Squared error of the files, and of the best even gray:")
    assert float(saved) < 0.6 * float(blank)
    assert run.pictures == 3
