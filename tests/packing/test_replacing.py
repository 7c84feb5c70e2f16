"""Packing into a folder that holds a set."""

import numpy as np
import pandas as pd
import pytest

import seqloader as sl


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("other", [slice(4, 8), slice(0, 3), slice(0, 5)], ids=["others", "fewer", "more"])
def test_other_rows_need_overwrite(df, tmp_path, other):
    sl.write_shards(df[:4], tmp_path)
    before = contents(tmp_path)
    with pytest.raises(sl.ConfigError, match=r"set of 4 rows.*overwrite=True"):
        sl.write_shards(df[other], tmp_path)
    assert contents(tmp_path) == before
    sl.write_shards(df[other], tmp_path, overwrite=True)
    assert sl.TFRecordSequence(tmp_path).df["Model"].tolist() == df["Model"][other].tolist()


def test_the_same_rows_need_none_in_any_order_or_size_or_after_damage(df, tmp_path):
    (shard,) = sl.write_shards(df[:4], tmp_path)
    open(shard, "wb").close()
    sl.write_shards(df[3::-1].assign(Extra=1), tmp_path, size=2)
    assert sl.TFRecordSequence(tmp_path)[0][0].shape == (4, 2, 2, 3)


def test_pictures_in_cells_are_known_by_their_content(tmp_path):
    def pack(level):
        cells = pd.DataFrame({"Model": [np.full((2, 2, 3), level, "uint8")]})
        sl.write_shards(cells, tmp_path, fields=sl.Image("Model"))

    pack(1)
    pack(1)
    with pytest.raises(sl.ConfigError, match="overwrite=True"):
        pack(2)


def test_a_set_that_cannot_be_read_needs_overwrite(df, tmp_path):
    sl.write_shards(df[:4], tmp_path)
    (tmp_path / "seqloader.json").write_text("{")
    with pytest.raises(sl.ConfigError, match=r"is damaged.*overwrite=True"):
        sl.write_shards(df[4:8], tmp_path)
    sl.write_shards(df[4:8], tmp_path, overwrite=True)
    assert len(contents(tmp_path)) == 3
