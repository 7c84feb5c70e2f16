"""`tfrecord_dataset` gives a sequence's pixels, or an error that names the way to them."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import seqloader as sl

LEVELS = np.arange(16, dtype=np.uint8).reshape(4, 4) * 16
GRAY, RGB = Image.fromarray(LEVELS), Image.fromarray(np.dstack([LEVELS, LEVELS.T, LEVELS]))


def encoded(image, file_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def records(tmp_path, files):
    path = str(tmp_path / "a.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for data in files:
            feature = {"x": tf.train.Feature(bytes_list=tf.train.BytesList(value=[data]))}
            writer.write(tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString())
    return path


def native(path, field):
    return next(iter(sl.tfrecord_dataset(path, 64, "val", inputs=field, targets=None)))[0]


def test_ordinary_files_give_the_sequences_pixels(tmp_path):
    files = [encoded(image, file_format) for image in (GRAY, RGB) for file_format in ("PNG", "BMP")]
    path, field = records(tmp_path, [*files, encoded(RGB.quantize(), transparency=0)]), sl.Image("x", dtype="uint8")
    np.testing.assert_array_equal(
        native(path, field), sl.TFRecordSequence(path, 64, "val", inputs=field, targets=None)[0][0]
    )


@pytest.mark.parametrize(
    "data",
    [encoded(GRAY, transparency=0), encoded(RGB, transparency=(0, 0, 0)), encoded(RGB.quantize(), "BMP")],
    ids=["tRNS in gray", "tRNS in RGB", "palette BMP"],
)
def test_what_tensorflow_misreads_is_refused(tmp_path, data):
    with pytest.raises(sl.ConfigError, match="to_tf_dataset"):
        native(records(tmp_path, [data]), sl.Image("x"))


def test_a_record_that_was_not_looked_at_is_refused_in_the_graph(tmp_path):
    files = [encoded(GRAY)] * 60
    files[1] = encoded(GRAY, transparency=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="to_tf_dataset"):
        native(records(tmp_path, files), sl.Image("x"))


def turned(orientation, file_format="PNG", endian=">"):
    exif = Image.Exif()
    exif.endian, exif[274] = endian, orientation
    return encoded(RGB, file_format, exif=exif.tobytes())


@pytest.mark.parametrize(("file_format", "endian"), [("JPEG", ">"), ("JPEG", "<"), ("PNG", ">"), ("WEBP", "<")])
def test_an_exif_turn_in_any_record_is_refused(tmp_path, file_format, endian):
    if file_format == "WEBP" and not hasattr(tf.io, "decode_webp"):
        pytest.skip("This TensorFlow reads no WebP.")
    files = [turned(1, file_format, endian)] * 60
    files[1] = turned(3, file_format, endian)
    batches = iter(sl.tfrecord_dataset(records(tmp_path, files), 1, "val", inputs=sl.Image("x"), targets=None))
    assert next(batches)[0].shape == (1, 4, 4, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"EXIF.*to_tf_dataset"):
        next(batches)


def test_an_exif_turn_may_be_ignored(tmp_path):
    pixels = native(records(tmp_path, [turned(3)]), sl.Image("x", exif=False, dtype="uint8"))
    np.testing.assert_array_equal(pixels[0], RGB)


def test_bands_and_npy_are_refused(tmp_path):
    file = io.BytesIO()
    np.save(file, LEVELS)
    for data, color_mode in [(encoded(RGB), "bands"), (file.getvalue(), "rgb")]:
        with pytest.raises(sl.ConfigError, match="to_tf_dataset"):
            native(records(tmp_path, [data]), sl.Image("x", color_mode))


def test_ids_do_not_wrap(tmp_path):
    files = [encoded(Image.fromarray(np.full((4, 4), id_, np.uint16))) for id_ in (3, 300)]
    with pytest.raises(tf.errors.InvalidArgumentError, match="no uint8 ids"):
        native(records(tmp_path, files), sl.Mask("x", dtype="uint8"))
