"""`tfrecord_dataset` agrees with a sequence on what a column means."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from painted import assert_same, flat
from PIL import Image, ImageFilter
from versions import needs_tensorflows_zstd

import seqloader as sl
from seqloader.tfrecord.example import BYTES, Feature, serialize_example
from seqloader.tfrecord.framing import frame

DISC = np.uint8(np.hypot(*np.mgrid[-16:16, -16:16]) < 10)
LEVELS = DISC * 128 + np.roll(DISC, 10, 0) * DISC * 127
STORED = Path(__file__).parents[1] / "fixtures" / "stored_1_1_0"
ROWS, UNSURVEYED = 99, 60


def encoded(image, file_format="PNG"):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, file_format)
    return file.getvalue()


def tensor(array):
    return tf.io.serialize_tensor(np.float32(array)).numpy()


def with_palette(*colors):
    image = Image.fromarray(DISC).convert("P")
    image.putpalette(colors)
    return encoded(image)


def records(tmp_path, **columns):
    rows = pd.DataFrame(columns).to_dict("records")
    examples = (serialize_example({key: Feature(BYTES, [data]) for key, data in row.items()}) for row in rows)
    (tmp_path / "data").write_bytes(b"".join(map(frame, examples)))
    return tmp_path / "data"


def one_among(usual, other):
    return [usual] * UNSURVEYED + [other] + [usual] * (ROWS - UNSURVEYED - 1)


def read(reader, path, inputs, **keywords):
    return flat(next(iter(reader(path, ROWS, "val", inputs=inputs, targets=None, **keywords))))


def agreed(path, inputs, **keywords):
    native = read(sl.tfrecord_dataset, path, inputs, **keywords)
    assert_same(native, read(sl.TFRecordSequence, path, inputs, **keywords))
    return native[0][..., 0]


@pytest.mark.parametrize("size", [None, 12])
def test_masks_of_black_and_white_give_0_and_1(tmp_path, size):
    mask = Image.fromarray(DISC * 255)
    smoothed = [encoded(mask.filter(ImageFilter.GaussianBlur(radius))) for radius in (0.6, 2)]
    files = [encoded(mask), encoded(mask, "JPEG"), encoded(mask.convert("RGB"), "JPEG"), *smoothed, encoded(DISC * 0)]
    assert np.unique(agreed(records(tmp_path, x=files), sl.Mask("x"), size=size)).tolist() == [0, 1]


@pytest.mark.parametrize(("level", "id_"), [(255, 1), (3, 3)])
def test_a_rare_mask_among_empty_ones_speaks_for_itself(tmp_path, level, id_):
    path = records(tmp_path, x=one_among(encoded(DISC * 0), encoded(DISC * level)))
    np.testing.assert_array_equal(agreed(path, sl.Mask("x"))[UNSURVEYED], DISC * id_)


def test_late_gray_levels_among_ids_are_an_error(tmp_path):
    path = records(tmp_path, x=one_among(encoded(DISC), encoded(LEVELS)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="other values"):
        read(sl.tfrecord_dataset, path, sl.Mask("x"))


def test_bicubic_is_left_to_python(tmp_path):
    with pytest.raises(sl.ConfigError, match=r"bicubic.*to_tf_dataset"):
        read(sl.tfrecord_dataset, records(tmp_path, x=[encoded(LEVELS)]), sl.Image("x", resize="bicubic"), size=8)


def test_gray_levels_need_ids(tmp_path):
    path = records(tmp_path, x=[encoded(LEVELS)])
    with pytest.raises(sl.ConfigError, match=r"ids=\{0: 0, 128: 1, 255: 2\}"):
        read(sl.tfrecord_dataset, path, sl.Mask("x"))
    np.testing.assert_array_equal(agreed(path, sl.Mask("x", ids={0: 0, 128: 1, 255: 2}))[0], LEVELS // 127)


@needs_tensorflows_zstd
def test_older_shards_of_gray_levels_and_white_padding(tmp_path):
    masks, padded = (shutil.copytree(STORED / name, tmp_path / name) for name in ("masks", "padded"))
    assert np.unique(agreed(masks, sl.Mask("TwoLevels"))).tolist() == [0, 1]
    assert np.unique(agreed(masks, sl.Mask("ThreeLevels", ids={0: 0, 128: 1, 255: 2}), size=4)).tolist() == [0, 1, 2]
    assert agreed(padded, sl.Image("Model", dtype="uint8", background="white"))[0, :3, 0].tolist() == [255, 255, 10]
    with pytest.raises(sl.ConfigError, match=r"border.*to_tf_dataset"):
        read(sl.tfrecord_dataset, padded, sl.Image("Model"))


@pytest.mark.parametrize("fit", ["pad", "crop"])
def test_shards_keep_the_fit_that_they_were_packed_with(tmp_path, fit):
    df, fields = (
        pd.DataFrame({"x": [LEVELS[12:]], "y": [DISC[12:] * 255]}),
        (sl.Mask("y"), sl.Image("x", dtype="uint8")),
    )
    sl.write_shards(df, tmp_path, fields=fields, size=16, fit=fit, codec="raw")
    assert np.unique(agreed(tmp_path, fields)).tolist() == [0, 1]


def test_a_target_in_colour_among_gray_ones_is_an_error(tmp_path):
    colored = encoded(np.dstack([LEVELS, DISC, DISC]))
    path = records(tmp_path, Image=encoded(LEVELS), Target=one_among(encoded(LEVELS), colored))
    with pytest.raises(tf.errors.InvalidArgumentError, match="in colour"):
        list(sl.tfrecord_dataset(path, ROWS, "val"))


def test_float_levels_are_scaled(tmp_path):
    path = records(tmp_path, x=[tensor(LEVELS), tensor(DISC)])
    np.testing.assert_array_equal(agreed(path, sl.Image("x", dtype="uint8")), [LEVELS, DISC])


def test_nan_is_handed_on_where_it_is_allowed(tmp_path):
    assert np.isnan(agreed(records(tmp_path, x=[tensor(DISC * np.nan)]), sl.Values("x", allow_nan=True))).all()


def test_one_band_takes_the_nearest_pixel(tmp_path):
    assert np.unique(agreed(records(tmp_path, x=[tensor(DISC * 20)]), sl.Image("x", "bands"), size=8)).tolist() == [
        0,
        20,
    ]


@pytest.mark.parametrize(
    ("field", "usual", "other"),
    [
        (sl.Mask("x"), encoded(DISC * 255), encoded(DISC)),
        (sl.Mask("x"), encoded(DISC * 255), encoded(LEVELS)),
        (sl.Mask("x"), encoded(DISC * 255), encoded(np.kron(LEVELS, np.ones((4, 4), np.uint8)), "JPEG")),
        (sl.Mask("x"), encoded(DISC), encoded(DISC * 255)),
        (sl.Mask("x"), encoded(DISC * 3), encoded(DISC * 3, "JPEG")),
        (sl.Mask("x"), encoded(DISC), encoded(np.dstack([1 - DISC, DISC * 255]))),
        (sl.Mask("x"), with_palette(0, 0, 0, 9, 0, 0), with_palette(9, 0, 0, 0, 0, 0)),
        (sl.Mask("x", ignore_id=255), encoded(DISC * 0), encoded(DISC * 255)),
        (sl.Mask("x", ids={0: 0, 255: 1}), encoded(DISC * 255), encoded(LEVELS)),
        (sl.Image("x"), tensor(LEVELS), tensor(LEVELS / 255)),
        (sl.Image("x"), tensor(LEVELS / 255), tensor(LEVELS)),
        (sl.Image("x"), encoded(LEVELS), encoded(np.dstack([DISC * 0 + 255, DISC * 255]))),
        (sl.Values("x"), tensor(DISC), tensor(DISC * np.nan)),
        ((sl.Image("y"), sl.Image("x")), encoded(LEVELS), encoded(LEVELS[:16])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_record_that_contradicts_its_column_is_an_error(tmp_path, field, usual, other):
    path = records(tmp_path, x=one_among(usual, other), y=usual)
    with pytest.raises(tf.errors.InvalidArgumentError, match="to_tf_dataset"):
        read(sl.tfrecord_dataset, path, field, size=8)
    with pytest.raises(sl.SampleError, match=f"record {UNSURVEYED}"):
        read(sl.TFRecordSequence, path, field, size=8)
