"""Programs written against release 1.0.0 still run, and get the rows, draws and pixels that it gave them."""

import json
import shutil

import cv2
import fsspec
import numpy as np
import pytest
import release_cases as cases
from manual import run_examples
from painted import numbers
from release_cases import CACHE, RECORDED

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("ignore::seqloader.SeqloaderWarning")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return cases.write_pictures(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def recorded():
    with np.load(RECORDED / "arrays.npz") as arrays:
        return dict(arrays)


@pytest.mark.slow
@pytest.mark.parametrize("program", sorted((RECORDED / "examples").iterdir()), ids=lambda path: path.name)
def test_the_examples_of_the_released_manual_run_unchanged(program, tmp_path):
    run_examples(program.read_text(), tmp_path)


@pytest.mark.parametrize("case", cases.ORDER_CASES)
def test_rows_and_noise_are_those_of_the_release(pictures, recorded, case):
    ids, noise = cases.order_of(pictures, case)
    assert ids == json.loads((RECORDED / "orders.json").read_text())[case]
    np.testing.assert_array_equal(noise, recorded[f"noise of {case}"], strict=True)


@pytest.mark.parametrize("case", cases.PIXEL_CASES)
def test_pixels_are_those_of_the_release(pictures, recorded, case, either_pixel_path):
    transforms = cases.PIXEL_CASES[case]["transform"]
    is_warped = any(isinstance(transform, sl.RandomAffine) for transform in transforms)
    levels = 3
    if is_warped and cv2.__version__ < "5":
        levels = 8  # It rounds positions to 1/32 of a pixel, unlike the OpenCV 5 that the release was recorded with.
    arrays = cases.pixels_of(pictures, case)
    assert f"{case} {len(arrays)}" not in recorded
    for position, array in enumerate(arrays):
        released = recorded[f"{case} {position}"]
        assert (array.shape, array.dtype) == (released.shape, released.dtype)
        if array.dtype.kind == "i" and is_warped:
            # An id may differ only where a pixel's centre lies on a border, which is rare.
            assert np.count_nonzero(array != released) <= 2
        elif array.dtype.kind == "f" and array.ndim == 4 and transforms:
            np.testing.assert_allclose(array * 255, released * 255, rtol=0, atol=levels + 0.01)
        else:
            np.testing.assert_array_equal(array, released)


@pytest.fixture
def cache_v2(tmp_path):
    yield shutil.copytree(CACHE, tmp_path / "cache")
    fsspec.filesystem("memory").rm(cases.CACHED_FOLDER, recursive=True)


def entries(folder):
    """An entry that is written again gets another inode."""
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_a_cache_of_format_2_answers_for_files(cache_v2):
    """The files now hold other shades under the same lengths and times, so only the cache knows 10 and 20."""
    df = cases.files_in_memory([77, 88])
    for cache, shades in ((None, [77, 88]), (cache_v2 / "files", [10, 20])):
        with sl.DataSequence(df, 2, "val", cache=cache, **cases.CACHED_FILE_FIELDS) as sequence:
            images, masks = sequence[0]
        assert numbers(images) == numbers(masks) == shades
        assert (images.shape, masks.shape) == ((2, 2, 3, 3), (2, 2, 3, 1))


def test_a_cache_of_format_2_answers_for_shards(cache_v2):
    """A miss writes an entry, as the empty cache shows. The released cache gets none."""
    shards = cases.shards_in_memory()
    for cache, expects_misses in ((cache_v2 / "empty", True), (cache_v2 / "shards", False)):
        before = entries(cache)
        with sl.TFRecordSequence(shards, 6, "val", cache=cache, **cases.CACHED_SHARD_FIELDS) as sequence:
            images, masks = sequence[0]
        assert (numbers(images), numbers(masks)) == ([0, 10, 20, 30, 40, 50], [0, 1, 2, 3, 4, 5])
        assert (entries(cache) != before) == expects_misses
