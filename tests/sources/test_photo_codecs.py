"""codec="jpeg" in shards, and cache_codec="raw"."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from versions import needs_tensorflows_zstd

import seqloader as sl

PIXELS = (np.mgrid[:3, :48, :48].sum(axis=0).transpose(1, 2, 0) * [1, 2, 2]).astype(np.uint8)
PHOTO = sl.Image("Photo", dtype="uint8")


def encoded(kind):
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, kind)
    return file.getvalue()


MIXED = pd.DataFrame({"Photo": [encoded("JPEG"), encoded("PNG"), encoded("JPEG")]})


def batch_of(folder, field=PHOTO):
    return sl.TFRecordSequence(folder, 4, "val", inputs=field, targets=None)[0][0]


def errors_by_row(batch, df, field=PHOTO):
    exact = sl.DataSequence(df, 4, "val", size=24, inputs=field, targets=None)[0][0]
    return np.abs(np.asarray(batch, float) - exact).mean(axis=(1, 2, 3))


def pack(df, folder, field=PHOTO, codec="jpeg"):
    sl.write_shards(df, folder, size=24, fields=field, codec=codec, progress=False)
    return json.loads((folder / "seqloader.json").read_text())["version"]


@pytest.mark.parametrize("color_mode", ["rgb", "grayscale"])
@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 2]])
@needs_tensorflows_zstd
def test_only_photos_lose_detail_and_tensorflow_reads_the_same(tmp_path, color_mode, rows):
    field, df = sl.Image("Photo", color_mode, dtype="uint8"), MIXED.iloc[rows]
    assert pack(df, tmp_path, field) == 3
    batch = batch_of(tmp_path, field)
    for row, error in zip(rows, errors_by_row(batch, df, field), strict=True):
        assert error < 2
        assert (error == 0) == (row == 1)
    native = next(iter(sl.tfrecord_dataset(tmp_path, 4, "val", inputs=field, targets=None)))[0]
    np.testing.assert_allclose(np.asarray(native, int), batch, atol=1)


@pytest.mark.parametrize(
    ("rows", "field"),
    [
        ([1], PHOTO),
        ([0], sl.Image("Photo", "rgba")),
        ([0], sl.Image("Photo", "bands")),
        ([0], sl.Mask("Photo", threshold=60)),
    ],
)
def test_a_set_without_photos_is_lossless(tmp_path, rows, field):
    pack(MIXED.iloc[rows], tmp_path, field)
    assert not errors_by_row(batch_of(tmp_path, field), MIXED.iloc[rows], field).any()


def test_stored_jpeg_shards_open_whole():
    errors = errors_by_row(batch_of(Path(__file__).parents[1] / "fixtures/shards_v2_jpeg"), MIXED)
    assert errors.max() < 2
    assert errors[1] == 0


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_raw_cache_is_exact_is_not_written_into_and_notices_changes(tmp_path, in_folder):
    def blacken(sample, rng):
        for pixels in sample.values():
            pixels[:8] = 0
            pixels[8:] //= 2
        return sample

    path = tmp_path / "a.png"
    keywords = {"inputs": PHOTO, "targets": None, "transform": blacken}
    df = pd.DataFrame({"Photo": [str(path)] * 2})
    Image.fromarray(PIXELS).save(path)
    sequence = sl.DataSequence(df, cache=tmp_path / "cache" if in_folder else "memory", cache_codec="raw", **keywords)
    for pixels in (PIXELS, PIXELS // 3):
        Image.fromarray(pixels).save(path)
        for _ in range(3):
            np.testing.assert_array_equal(sequence[0], sl.DataSequence(df, **keywords)[0])
            sequence.on_epoch_end()


def test_raw_entries_count_in_full_and_replace_compressed_ones(tmp_path):
    df = pd.DataFrame({"Photo": [np.zeros((100, 100, 3), np.uint8)]})
    keywords = {"inputs": PHOTO, "targets": None}
    with pytest.warns(UserWarning, match="cache_limit"):
        sl.DataSequence(df, cache="memory", cache_codec="raw", cache_limit=20_000, **keywords)[0]
    for codec in (None, "raw"):
        sl.DataSequence(df, cache=tmp_path, cache_codec=codec, **keywords)[0]
        (entry,) = tmp_path.glob("*/*/*")
        assert (entry.stat().st_size > 30_000) == (codec == "raw")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"cache_codec": "raw"}, "needs a cache"), ({"cache": "memory", "cache_codec": "jpeg"}, "jpeg")],
)
def test_a_cache_codec_that_cannot_apply_is_refused(keywords, cause):
    with pytest.raises(sl.ConfigError, match=cause):
        sl.DataSequence(MIXED, inputs=PHOTO, targets=None, **keywords)
