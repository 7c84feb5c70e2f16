"""A name that no file can have is its row's problem."""

import pandas as pd
import PIL.Image
import pytest

import seqloader as sl


@pytest.fixture
def df(tmp_path):
    PIL.Image.linear_gradient("L").save(tmp_path / "good.png")
    return pd.DataFrame({"Photo": [str(tmp_path / name) for name in ("good.png", "x" * 300 + ".png")]})


def test_the_check_lists_the_row(df):
    problems = sl.check_manifest(df, progress=False).problems
    assert problems.loc[problems.kind == "missing", "row"].tolist() == [1]


@pytest.mark.parametrize("cache", [None, "memory"])
def test_a_sequence_names_the_row(df, cache):
    with pytest.raises(sl.SampleError, match="too long") as caught:
        sl.DataSequence(df, 2, "val", inputs=sl.Image("Photo"), targets=None, cache=cache)[0]
    assert caught.value.row == 1
