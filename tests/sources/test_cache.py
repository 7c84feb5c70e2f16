import os
import subprocess
from collections import Counter

import numpy as np
import pytest
from painted import assert_same, epoch_numbers, painted_manifest, random_manifest, save
from processes import python, wait_until

import seqloader as sl


@pytest.fixture(params=["memory", "disk"])
def cache(request, tmp_path):
    return "memory" if request.param == "memory" else tmp_path / "cache"


@pytest.fixture
def opened(monkeypatch):
    """How often each image file has been opened."""
    counts, real_open = Counter(), os.open

    def counting_open(path, *arguments, **keywords):
        counts.update([path] * str(path).endswith(".png"))
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", counting_open)
    return counts


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_each_image_is_read_once(df, cache, opened):
    sequence = sl.DataSequence(df, 5, cache=cache)
    opened.clear()  # of the survey
    for _ in range(3):
        assert sorted(epoch_numbers(sequence)) == list(range(48))
        sequence.on_epoch_end()
    assert opened == dict.fromkeys([*df.Model, *df.Wireframe], 1)


def test_a_changed_file_is_noticed_even_with_its_old_size_and_time(tmp_path, cache):
    df = painted_manifest(tmp_path, 3)
    save(tmp_path / df.Model[1], np.full((8, 8, 3), 1, np.uint8), format="BMP")
    sequence = sl.DataSequence(df, mode="val", cache=cache)
    assert epoch_numbers(sequence) == [0, 1, 2]
    before = os.stat(df.Model[1])
    save(tmp_path / df.Model[1], np.full((8, 8, 3), 2, np.uint8), format="BMP")
    os.utime(df.Model[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.path.getsize(df.Model[1]) == before.st_size
    assert epoch_numbers(sequence) == [0, 2, 2]


def test_a_cached_file_that_is_deleted_is_missing(tmp_path, cache):
    df = painted_manifest(tmp_path, 3)
    sequence = sl.DataSequence(df, mode="val", cache=cache)
    assert epoch_numbers(sequence) == epoch_numbers(sequence) == [0, 1, 2]
    os.remove(df.Model[1])
    with pytest.raises(sl.SampleError, match="does not exist"):
        epoch_numbers(sequence)


@pytest.mark.parametrize("batch_size", [1, 31, 32, 33, 48])
def test_a_raw_cache_fills_batches_of_any_length(df, batch_size):
    sequence = sl.DataSequence(df, batch_size, "val", cache="memory", cache_codec="raw", threads=1)
    assert epoch_numbers(sequence) == epoch_numbers(sequence) == list(range(48))


def test_a_folder_serves_later_sequences_and_tells_settings_apart(tmp_path, opened):
    df = random_manifest(tmp_path, 4)
    for keywords in ({"size": 6}, {"size": 5}, {"size": 5, "inputs": sl.Image("Model", resize="nearest")}):
        expected = sl.DataSequence(df, mode="val", **keywords)[0]
        assert_same(sl.DataSequence(df, mode="val", cache=tmp_path / "cache", **keywords)[0], expected)
        later = sl.DataSequence(df, mode="val", cache=tmp_path / "cache", **keywords)
        opened.clear()
        assert_same(later[0], expected)
        assert not opened


def test_damaged_entries_are_read_again(df, tmp_path):
    list(sl.DataSequence(df, cache=tmp_path))
    for number, path in enumerate(files_in(tmp_path)):
        data = path.read_bytes()
        path.write_bytes(data[:number] if number % 2 else data[:-9] + b"\7" + data[-8:])
    assert_same(list(sl.DataSequence(df, seed=0, cache=tmp_path)), list(sl.DataSequence(df, seed=0)))


def test_a_full_cache_keeps_what_it_has_and_makes_room_for_new_data(tmp_path, cache, opened):
    df = random_manifest(tmp_path, 40, size=(32, 32))
    sequence = sl.DataSequence(df[:20], 4, cache=cache, cache_limit=50_000)
    with pytest.warns(sl.SeqloaderWarning, match="cache_limit=50,000"):
        for rows in (df[:20], df[20:]):
            sequence.update(rows)
            for _ in range(3):
                opened.clear()
                list(sequence)
                sequence.on_epoch_end()
            assert 8 <= sum(path in opened for path in rows.Model) <= 14
            assert sum(path.stat().st_size for path in files_in(tmp_path / "cache")) <= 50_000
            for path in files_in(tmp_path / "cache"):
                os.utime(path, (0, 0))


@pytest.mark.slow
def test_a_folder_survives_two_processes_and_a_kill(tmp_path):
    df, folder = random_manifest(tmp_path, 200, size=(64, 64)), tmp_path / "cache"
    sl.save_manifest(df, tmp_path / "rows.pkl")
    script = """
        import sys, seqloader as sl
        from painted import assert_same
        df = sl.load_manifest(sys.argv[1])
        for size in range(40, int(sys.argv[3])):
            cached = sl.DataSequence(df, seed=0, size=size, cache=sys.argv[2])
            assert_same(list(cached), list(sl.DataSequence(df, seed=0, size=size)))
    """
    arguments = script, tmp_path / "rows.pkl", folder
    with python(*arguments, 44, stderr=subprocess.DEVNULL) as survivor:
        with python(*arguments, 999, stderr=subprocess.DEVNULL):
            wait_until(lambda: len(files_in(folder)) > 600)
        assert survivor.wait(300) == 0
    for size in (41, 42, 45):
        expected = list(sl.DataSequence(df, seed=0, size=size))
        assert_same(list(sl.DataSequence(df, seed=0, size=size, cache=folder)), expected)
