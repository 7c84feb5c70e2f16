import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import seqloader as sl
from seqloader.manifest import natural_key, path_columns, picture_cells, require_rows

DTYPES = [None, object, "string[pyarrow]", "string[python]", "category"]


def test_natural_order():
    ordered = ["", "01", "1", "2", "10", "9" * 5000, "a", "A2", "a2b", "a10", "B"]
    assert sorted(ordered[1::2] + ordered[::2], key=natural_key) == ordered


def test_class_names():
    df = pd.DataFrame({"Class": ["10", "2", "1", "2"], "Label": [10, -1, -2, 2], "Gap": ["a", None, "b", "b"]})
    assert sl.class_names(df) == sl.class_names(df.astype("category")) == ["1", "2", "10"]
    assert sl.class_names(df, "Label") == [-2, -1, 2, 10]
    with pytest.raises(sl.ManifestError, match="Row 1, column 'Gap'"):
        sl.class_names(df, "Gap")
    with pytest.raises(sl.ManifestError, match=r"no column 'Kind'.*'Class', 'Label', 'Gap'"):
        sl.class_names(df, "Kind")


@pytest.mark.parametrize(
    ("df", "message"),
    [
        ("m.pkl", "got a str.*load_manifest"),
        (pd.DataFrame({"Model": []}), "no rows.*'Model'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "several columns named 'a'"),
    ],
)
def test_what_is_no_manifest(df, message):
    with pytest.raises(sl.ManifestError, match=message):
        require_rows(df)


@pytest.mark.parametrize("dtype", DTYPES)
def test_path_cells_are_absolute_by_position_and_fixed(dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    df = pd.DataFrame({"P": pd.Series(["/a.png", "b/../c.png", "memory://x/d.png"], [7, 7, 0], dtype)})
    cells = picture_cells(df, "P")
    df.iloc[0, 0] = "memory://x/d.png"
    monkeypatch.chdir("/")
    expected = ["/a.png", f"{tmp_path}/c.png", "memory://x/d.png"]
    assert list(cells) == [cells[row] for row in np.arange(3)] == list(pickle.loads(pickle.dumps(cells))) == expected
    assert (cells[-1], cells[1:]) == (expected[-1], expected[1:])


def test_path_objects_become_text():
    assert list(picture_cells(pd.DataFrame({"P": [Path("/a.png"), "/b.png"]}), "P")) == ["/a.png", "/b.png"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("cell", ["", "  ", None, np.nan])
def test_an_empty_path_cell_is_named(dtype, cell):
    df = pd.DataFrame({"P": pd.Series(["/a.png", cell], dtype=dtype), "Class": "x"})
    with pytest.raises(sl.ManifestError, match=r"Row 1, column 'P': the cell is empty.*'Class'"):
        picture_cells(df, "P")


@pytest.mark.parametrize("cell", [3, 2.5])
def test_a_cell_of_another_type_is_named(cell):
    with pytest.raises(sl.ManifestError, match=f"Row 1, column 'P'.*{type(cell).__name__}"):
        picture_cells(pd.DataFrame({"P": ["/a.png", cell]}), "P")


def test_path_columns():
    df = pd.DataFrame(
        {
            "A": ["/x/a.PNG", None],
            "B": [Path("x/a.jpg"), Path("x/b.jpg")],
            "Name": ["a.png", "b.png"],
            "Mesh": ["/x/a.stl", "/x/b.stl"],
            "Pose": [np.eye(2), np.eye(2)],
            "Label": [1, 2],
        }
    )
    assert path_columns(df) == ["A", "B"]
    assert path_columns(df[["Name", "Label"]]) == ["Name"]
