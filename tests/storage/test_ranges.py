"""Reading ranges of local files, and how many files stay open."""

import copy
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from seqloader import storage

resource = pytest.importorskip("resource")


@pytest.fixture
def paths(tmp_path):
    for number in range(70):
        (tmp_path / str(number)).write_bytes(b"..%02d.." % number)
    return [str(tmp_path / str(number)) for number in range(70)]


@pytest.fixture(params=[256, 1024])
def file_limit(request):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (request.param, before[1]))
    yield request.param
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def open_among(paths):
    return sum(file.path in paths for file in psutil.Process().open_files())


def read_all(reader, paths):
    return [int(reader.read(path, 2, 2)) for path in paths]


def test_a_range_past_the_end_is_short(paths):
    assert storage.RangeReader().read(paths[7], 3, 100) == b"7.."


def test_sixteen_readers_in_threads_share_one_limit(paths, file_limit):
    readers = [storage.RangeReader() for _ in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read_all, readers * 2, [paths] * 32)) == [list(range(70))] * 32
    assert 0 < open_among(paths) <= file_limit // 4


def test_closing_or_collecting_a_reader_releases_only_its_own_files(paths):
    closed = storage.RangeReader()
    read_all(closed, paths[:5])
    collected = copy.deepcopy(closed)
    read_all(collected, paths[:3])
    assert open_among(paths) == 8
    closed.close()
    assert open_among(paths) == 3
    del collected
    gc.collect()
    assert open_among(paths) == 0
    assert read_all(closed, paths[:2]) == [0, 1]


def test_a_new_reader_sees_a_replaced_file(paths):
    earlier = storage.RangeReader()
    assert read_all(earlier, paths[:1]) == [0]
    os.replace(paths[1], paths[0])
    assert read_all(storage.RangeReader(), paths[:1]) == [1]
