import errno
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from painted import epoch_numbers, numbers, painted_manifest

import seqloader as sl


@pytest.fixture
def df(tmp_path):
    return painted_manifest(tmp_path, 24)


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "does not exist"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:40]), "is cut off after 40 bytes"),
        (lambda path: path.write_text("<html>\nNot found"), "is an HTML page"),
    ],
)
def test_a_bad_file_stops_with_one_line(df, cache, spoil, cause):
    spoil(Path(df.Wireframe[17]))
    with pytest.raises(sl.SampleError) as caught:
        list(sl.DataSequence(df, 4, cache=cache))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert str(error).startswith(f"Row 17, column 'Wireframe': {df.Wireframe[17]} {cause}")
        assert str(error).endswith(', or pass on_error="replace".')
        assert "\n" not in str(error)
        assert (error.row, error.column, error.path) == (17, "Wireframe", df.Wireframe[17])


def test_a_cell_without_its_extension_names_the_file(df):
    df.loc[0, "Model"] = df.Model[0].removesuffix(".png")
    with pytest.raises(sl.SampleError, match=r"Write .*part0\.png in its place"):
        sl.DataSequence(df, mode="val")[0]


def test_a_bad_file_spoils_only_its_own_batch(df):
    os.remove(df.Model[5])
    sequence = sl.DataSequence(df, 4, "val")
    assert numbers(sequence[0][0]) == [0, 1, 2, 3]
    with pytest.raises(sl.SampleError, match="Row 5"):
        sequence[1]
    assert numbers(sequence[2][0]) == [8, 9, 10, 11]


def test_replacing_is_deterministic_whole_and_listed(df):
    os.remove(df.Model[0])
    os.remove(df.Wireframe[9])
    orders = []
    for threads in (1, 4):
        targets = sl.Image("Wireframe"), sl.Values("Id")
        sequence = sl.DataSequence(
            df, 8, targets=targets, sampler=sl.ClassRuns("Class", 2), on_error="replace", seed=0, threads=threads
        )
        with pytest.warns(sl.SeqloaderWarning, match="takes its place") as caught:
            told = [list(sequence.rows(index).Id) for index in range(3)]
            batches = list(sequence)
        assert len(caught) == 1
        for (renders, (wireframes, ids)), rows in zip(batches, told, strict=True):
            assert numbers(renders) == [255 - number for number in numbers(wireframes)] == ids.tolist() == rows
            assert len(ids) == 8 and (ids[::2] % 4 == ids[1::2] % 4).all()
        assert sequence.replaced[["row", "column"]].values.tolist() == [[0, "Model"], [9, "Wireframe"]]
        orders.append(told)
    assert orders[0] == orders[1]


def test_a_damaged_record_is_replaced_too(df, tmp_path):
    (shard,) = sl.write_shards(df, tmp_path / "shards")
    data = bytearray(Path(shard).read_bytes())
    data[-30] ^= 1
    Path(shard).write_bytes(data)
    sequence = sl.TFRecordSequence(tmp_path / "shards", 8, on_error="replace")
    with pytest.warns(sl.SeqloaderWarning, match="record 23"):
        order = epoch_numbers(sequence)
    assert len(order) == 24 and set(order) == set(range(23))


@pytest.mark.filterwarnings("ignore:.*takes its place")
def test_each_record_of_a_lost_shard_counts_as_a_bad_row(df, tmp_path):
    shards = sl.write_shards(df, tmp_path / "shards", shard_size=12)
    sequence = sl.TFRecordSequence(tmp_path / "shards", 4, on_error="replace")
    sequence.close()  # An open file would outlast its removal.
    os.remove(shards[0])
    with pytest.raises(sl.SampleError, match="more than max_bad_rows=8"):
        list(sequence)


@pytest.mark.filterwarnings("ignore:.*takes its place")
def test_replacing_stops_when_too_many_rows_are_bad(df):
    for path in df.Model[:10]:
        os.remove(path)
    with pytest.raises(sl.SampleError, match="9 of 24 rows are bad, more than max_bad_rows=8"):
        list(sl.DataSequence(df, 4, on_error="replace"))
    assert len(epoch_numbers(sl.DataSequence(df, 4, on_error="replace", max_bad_rows=10))) == 24


@pytest.mark.filterwarnings("ignore:.*takes its place")
@pytest.mark.parametrize("bad", [b"", b"no picture", np.zeros(3)])
def test_bad_pictures_in_cells_are_counted_and_listed_row_by_row(bad):
    df = pd.DataFrame({"Model": pd.Series([np.zeros((4, 4, 3), np.uint8), bad] * 12, dtype=object)})
    with pytest.raises(sl.SampleError, match="9 of 24 rows are bad"):
        list(sl.DataSequence(df, 4, targets=None, on_error="replace"))
    sequence = sl.DataSequence(df, 4, targets=None, on_error="replace", max_bad_rows=12)
    list(sequence)
    assert sequence.replaced["row"].tolist() == list(range(1, 24, 2))


@pytest.mark.parametrize("mode", ["val", "test", "predict"])
def test_nothing_is_replaced_outside_training(df, mode):
    os.remove(df.Model[3])
    with pytest.raises(sl.SampleError, match=r"Row 3.*would misalign"):
        sl.DataSequence(df, 4, mode, on_error="replace")[0]


@pytest.mark.parametrize("failures", [1, 100])
def test_a_failing_mount_is_retried_and_never_replaced(df, monkeypatch, failures):
    real_open, remaining = os.open, iter(range(failures))

    def flaky_open(path, *arguments, **keywords):
        if path == df.Model[2] and next(remaining, None) is not None:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", flaky_open)
    sequence = sl.DataSequence(df, 4, sampler=sl.InOrder(), on_error="replace")
    if failures == 1:
        assert numbers(sequence[0][0]) == [0, 1, 2, 3]
    else:
        with pytest.raises(sl.StorageError, match=r"Row 2, column 'Model'.*storage failed.*part2\.png in 4 tries"):
            sequence[0]
    assert sequence.replaced.empty


@pytest.mark.filterwarnings("ignore:.*takes its place")
def test_a_row_of_no_weight_never_stands_in(df):
    os.remove(df.Model[0])
    df["Weight"] = (df.Id < 2).astype(float)
    assert set(epoch_numbers(sl.DataSequence(df, 4, sampler=sl.Weighted("Weight"), on_error="replace", seed=0))) == {1}
