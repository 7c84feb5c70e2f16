"""Other people's TFRecords, written here by TensorFlow itself, through both readers."""

import ast
import base64
import io
import os
import pickle
import re
import shutil
import struct

import google_crc32c
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from painted import assert_same, flat
from PIL import Image

import seqloader as sl

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), dtype=np.uint8)


def feature(value):
    values = np.ravel(value).tolist() if not isinstance(value, bytes) else [value]
    if isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def write(path, rows, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            features = tf.train.Features(feature={key: feature(value) for key, value in row.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())
    return path


def encoded(image, file_format="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, file_format, **options)
    return file.getvalue()


def labelled(count, first=0):
    return [{"feature": np.full(40, float(number)), "label": number} for number in range(first, first + count)]


def labels_in(path, mode="val"):
    sequence = sl.TFRecordSequence(path, 7, mode, inputs=sl.Values("feature"), targets=sl.Label("label"), seed=0)
    features, labels = map(np.concatenate, zip(*sequence, strict=True))
    assert (features == labels[:, None]).all()
    return labels.tolist()


@pytest.fixture(params=[sl.TFRecordSequence, sl.tfrecord_dataset])
def first_batch(request):
    def read(path, inputs, targets=None, **keywords):
        return flat(next(iter(request.param(path, 64, "val", inputs=inputs, targets=targets, **keywords))))

    return read


@pytest.mark.parametrize(
    ("record", "options"),
    [
        (lambda pixels: {"img": encoded(pixels)}, {}),
        (lambda pixels: {"img": encoded(pixels, "BMP")}, {}),
        (lambda pixels: {"img": tf.io.serialize_tensor(pixels).numpy()}, {}),
        (lambda pixels: {"img": pixels.tobytes(), "height": 4, "width": 5, "depth": 3}, {}),
        (lambda pixels: {"img": pixels.tobytes(), "height": 4, "width": 5}, {}),
        (lambda pixels: {"img": pixels.tobytes(), "img/shape": pixels.shape, "height": 9, "width": 9}, {}),
        (lambda pixels: {"img": pixels.tobytes()}, {"size": (4, 5)}),
        (lambda pixels: {"img": pixels.tobytes()}, {"raw_shape": (4, 5, 3)}),
        (lambda pixels: {"img": (pixels / 255).tobytes()}, {"size": (4, 5), "raw_dtype": "float64"}),
        (lambda pixels: {"img": pixels}, {"size": (4, 5)}),
        (lambda pixels: {"img": pixels / 255}, {"size": (4, 5)}),
    ],
)
def test_ways_to_store_a_picture(tmp_path, first_batch, record, options):
    (images,) = first_batch(write(tmp_path / "data", map(record, PIXELS)), sl.Image("img", **options))
    assert images.dtype == np.float32
    np.testing.assert_allclose(images, PIXELS / 255, atol=1e-6)


def test_bare_pixels_that_start_like_a_jpeg(tmp_path):
    path = write(tmp_path / "data", [{"img": b"\xff\xd8\xff" + bytes(9)}])
    sequence = sl.TFRecordSequence(path, inputs=sl.Image("img", size=2, dtype="uint8"), targets=None)
    assert sequence[0][0][0, 0, 0].tolist() == [255, 216, 255]


@pytest.mark.parametrize(
    ("color_mode", "size"), [("rgb", None), ("rgb", (2, 5)), ("grayscale", (3, 3)), ("rgba", None), ("rgba", (3, 3))]
)
def test_encoded_pictures_of_mixed_kinds_match_files(tmp_path, first_batch, color_mode, size):
    see_through = np.dstack([PIXELS[0], PIXELS[1, ..., 0] | 64])
    files = [encoded(see_through), encoded(PIXELS[1, ..., 0]), encoded(PIXELS[2], "JPEG", subsampling=0)]
    path = write(tmp_path / "data", [{"img": data} for data in files])
    (images,) = first_batch(path, sl.Image("img", color_mode, dtype="uint8", background="red"), size=size)
    for image, data in zip(images, files, strict=True):
        (tmp_path / "file").write_bytes(data)
        expected = sl.load_image(tmp_path / "file", color_mode, size=size, dtype="uint8", background="red")
        np.testing.assert_allclose(image, expected, atol=1.5)


def test_masks_of_every_png_kind_keep_their_ids(tmp_path, first_batch):
    ids = PIXELS[0, ..., 0] % 2
    palette = Image.fromarray(ids).convert("P")
    palette.putpalette([9, 9, 9, 200, 0, 0])
    files = [encoded(ids), encoded(palette), encoded(palette, bits=8, transparency=0), encoded(ids > 0)]
    (masks,) = first_batch(write(tmp_path / "data", [{"mask": data} for data in files]), sl.Mask("mask"))
    assert_same(masks, np.stack([ids[..., None].astype(np.int32)] * 4))


def test_lists_tensors_bare_numbers_and_text(tmp_path, first_batch):
    small, large = np.arange(6.0).reshape(2, 3), np.arange(300, dtype=np.int16).reshape(3, 100)
    row = {
        "ints": [1, -2, 2**62],
        "x": 0.5,
        "y": 1.5,
        "small": tf.io.serialize_tensor(small).numpy(),
        "large": tf.io.serialize_tensor(large).numpy(),
        "bare": small.tobytes(),
        "name": b"cat",
    }
    inputs = [sl.Values(key) for key in ("ints", ["x", "y"], "small", "large")]
    inputs.append(sl.Values("bare", raw_dtype="float64", shape=(2, 3)))
    batch = first_batch(write(tmp_path / "data", [row] * 2), inputs, sl.Label("name", classes=["dog", "cat"]))
    expected = [np.array(row["ints"]), np.float32([0.5, 1.5]), small, large, small, np.int64(1)]
    assert_same([array[1] for array in batch], expected)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_compression_is_told_by_content(tmp_path, first_batch, compression):
    write(tmp_path / "a.tfrecord", labelled(10), compression)
    write(tmp_path / "b.gz", labelled(10, first=10))
    write(tmp_path / "c", labelled(10, first=20), compression)
    assert labels_in(tmp_path) == labels_in(tmp_path) == list(range(30))
    assert first_batch(tmp_path, sl.Values("feature"))[0][:, 0].tolist() == list(range(30))
    sequence = sl.TFRecordSequence(tmp_path, inputs=sl.Values("feature"), targets=None)
    assert_same(pickle.loads(pickle.dumps(sequence))[0], sequence[0])
    os.truncate(tmp_path / "c", os.path.getsize(tmp_path / "c") - 3)
    with pytest.raises(sl.ShardError, match=r"/c is damaged.*record \d+, offset \d+"):
        labels_in(tmp_path)


def test_records_sorted_by_class_are_shuffled_over_the_whole_set(tmp_path):
    order = labels_in(write(tmp_path / "data", labelled(2000)), "train")
    assert sorted(order) == list(range(2000))
    assert 800 < np.mean(order[:100]) < 1200


def test_update_takes_rows_of_the_stored_frame(tmp_path):
    path = write(tmp_path / "data", labelled(9))
    sequence = sl.TFRecordSequence(path, mode="val", inputs=sl.Values("feature"), targets=None)
    sequence.update(sequence.df.query("label > 5").reset_index(drop=True))
    assert sequence[0][0][:, 0].tolist() == [6, 7, 8]


def test_an_index_is_built_once_and_again_when_the_shard_changes(tmp_path):
    path = write(tmp_path / "train-0", labelled(5))
    labels_in(path)
    (index,) = set(tmp_path.iterdir()) - {path}
    built = index.stat()
    assert labels_in(tmp_path / "*") == list(range(5))
    assert (index.stat().st_ino, index.stat().st_mtime_ns) == (built.st_ino, built.st_mtime_ns)
    assert labels_in(write(path, labelled(5, first=3))) == list(range(3, 8))


def test_an_index_that_cannot_go_beside_its_shard_is_kept_elsewhere(tmp_path):
    path = write(tmp_path / "data", labelled(5))
    (tmp_path / ".data.index").mkdir()  # Unlike permissions, this also stops root.
    assert labels_in(path) == list(range(5))
    assert len(os.listdir(os.path.join(os.environ["SEQLOADER_CACHE_DIR"], "indexes"))) == 1


def test_companions_are_passed_over_and_strangers_named(tmp_path):
    write(tmp_path / "data", labelled(3))
    for name in ("_SUCCESS", "data.idx", "dataset_info.json", ".DS_Store"):
        (tmp_path / name).write_text("0 12")
    assert labels_in(tmp_path / "*") == [0, 1, 2]
    (tmp_path / "notes.txt").write_text("Exported on Monday.")
    with pytest.raises(sl.ShardError, match=r"notes\.txt is not a TFRecord"):
        labels_in(tmp_path / "*")


def test_a_gap_in_numbered_shards_is_noticed(tmp_path):
    for number in (0, 2):
        write(tmp_path / f"train-0000{number}-of-00003.tfrecord", labelled(1, first=number))
    with pytest.raises(sl.ShardError, match="lacks 1 of 3 shards: 'train-00001-of-00003"):
        labels_in(tmp_path / "train-*")
    assert labels_in(tmp_path / "train-0000[02]*") == [0, 2]


def test_a_set_that_lacks_most_shards_opens_only_by_its_files(tmp_path):
    paths = [write(tmp_path / f"train-0000{number}-of-00008", labelled(1, first=number)) for number in (0, 1)]
    for location in (tmp_path, tmp_path / "train-*"):
        with pytest.raises(sl.ShardError, match=r"lacks 6 of 8.*a list"):
            labels_in(location)
    assert (labels_in(paths), labels_in(paths[1])) == ([0, 1], [1])


def test_a_shard_of_no_bytes_is_refused_but_a_whole_empty_one_is_not(tmp_path):
    write(tmp_path / "a", labelled(2))
    write(tmp_path / "b", [], "GZIP")
    assert labels_in(tmp_path) == [0, 1]
    write(tmp_path / "c", [])
    with pytest.raises(sl.ShardError, match="c has no bytes"):
        labels_in(tmp_path)


@pytest.mark.parametrize(
    "name", ["{split}-0000{n}-of-00002", "mnist-{split}.tfrecord-{n}", "{n}_{split}.rec", "{split}/part-{n}"]
)
def test_splits_are_read_together_only_from_a_list(tmp_path, name):
    for number, split in enumerate(["train", "train", "Validation", "Validation"]):
        path = tmp_path / "set[1]" / name.format(split=split, n=number % 2)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, labelled(1, first=number))
    with pytest.raises(sl.ShardError, match="several splits") as refusal:
        labels_in(tmp_path / "*" / "**" if "/" in name else tmp_path / "set[1]")
    choices = map(ast.literal_eval, re.findall(r"\['.*?'\]", str(refusal.value)))
    train, validation = sorted(choices, key=labels_in)
    assert (labels_in(train), labels_in(validation), labels_in(train + validation)) == ([0, 1], [2, 3], [0, 1, 2, 3])


def test_a_stray_file_is_not_taken_for_a_split(tmp_path):
    write(tmp_path / "train-0", labelled(1))
    (tmp_path / "README.md").write_text("These are the training records.")
    with pytest.raises(sl.ShardError, match=r"README\.md is not a TFRecord file"):
        labels_in(tmp_path)


def test_our_own_splits_are_not_read_as_one(df, tmp_path):
    for split, rows in [("train", df[:2]), ("val", df[2:3])]:
        sl.write_shards(rows, tmp_path / "sets" / split)
    with pytest.raises(sl.ShardError, match=r"several splits.*train.\*'\] or .*val.\*'\]"):
        sl.TFRecordSequence(tmp_path / "sets" / "*" / "*")


def test_wrong_keys_and_lengths_are_explained(tmp_path):
    path = write(tmp_path / "data", [{"img": bytes(50), "label": 1}])
    with pytest.raises(sl.ConfigError, match=r"records hold 'img', 'label'\. Pass inputs=sl\.Image"):
        sl.TFRecordSequence(path)
    with pytest.raises(sl.SampleError, match=r"record 0.*holds 50 uint8 values.*\(4, 4, 3\)"):
        sl.TFRecordSequence(path, inputs=sl.Image("img", size=4), targets=None)[0]
    with pytest.raises(sl.SampleError, match="raw_shape="):
        sl.TFRecordSequence(path, inputs=sl.Image("img"), targets=None)[0]


def test_a_huge_length_is_refused_before_any_allocation(tmp_path):
    length = struct.pack("<Q", 1 << 50)
    crc = google_crc32c.value(length)
    (tmp_path / "data").write_bytes(length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32))
    with pytest.raises(sl.ShardError, match=r"past the limit of 1,073,741,824, at record 0, offset 0"):
        labels_in(tmp_path / "data")


def test_real_files(real_data, tmp_path, first_batch):
    folder = shutil.copytree(real_data / "tfrecords", tmp_path / "copy")
    photo, mask = sl.Image("image/encoded"), sl.Mask("image/segmentation/class/encoded")
    images, masks = first_batch(folder / "deeplab-*", photo, mask, size=32)
    assert (images.shape, masks.shape) == ((3, 32, 32, 3), (3, 32, 32, 1))
    first = tf.train.Example.FromString(
        next(tf.data.TFRecordDataset(list(folder.glob("deeplab-*"))).as_numpy_iterator())
    )
    stored_mask = Image.open(io.BytesIO(first.features.feature[mask.column].bytes_list.value[0]))
    np.testing.assert_array_equal(masks[0, ..., 0], stored_mask.resize((32, 32), Image.NEAREST))
    for name, inputs, key in [
        ("train-00000-of-00008", photo, "image/class/label"),
        ("pose_env_test_data.tfrecord", sl.Image("state/image"), "pose"),
    ]:
        images, values = first_batch(folder / name, inputs, sl.Values(key), size=16)
        records = tf.data.TFRecordDataset(folder / name).take(64).as_numpy_iterator()
        stored = [tf.train.Example.FromString(data).features.feature[key] for data in records]
        assert values.reshape(64, -1).tolist() == [[*item.int64_list.value, *item.float_list.value] for item in stored]
    with pytest.raises(sl.ShardError, match="SequenceExample"):
        first_batch(folder / "sequence_example.tfrecord", photo)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(data=st.data(), keys=st.sets(st.text(min_size=1, max_size=6), min_size=3, max_size=3))
def test_any_examples_read_as_tensorflow_wrote_them(tmp_path_factory, data, keys):
    length = data.draw(st.integers(2, 40))
    kinds = [
        st.lists(st.integers(-(2**63), 2**63 - 1), min_size=length, max_size=length),
        st.lists(st.floats(width=32, allow_nan=False), min_size=length, max_size=length),
        st.binary(min_size=length, max_size=length).map(lambda tail: b"\0" + tail),
    ]
    keys = sorted(keys)
    rows = data.draw(st.lists(st.fixed_dictionaries(dict(zip(keys, kinds, strict=True))), min_size=1, max_size=4))
    path = write(tmp_path_factory.mktemp("any") / "data", rows, data.draw(st.sampled_from(["", "GZIP", "ZLIB"])))
    inputs = sl.Values(keys[0]), sl.Values(keys[1]), sl.Values(keys[2], raw_dtype="uint8")
    (batch,) = sl.TFRecordSequence(path, mode="val", inputs=inputs, targets=None)[0]
    assert [array.tolist() for array in batch] == [[list(row[key]) for row in rows] for key in keys]


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_damage_is_refused_wherever_tensorflow_refuses_it(tmp_path_factory, data):
    path = write(tmp_path_factory.mktemp("damaged") / "data", labelled(3))
    whole = bytearray(path.read_bytes())
    whole[data.draw(st.integers(0, len(whole) - 1))] ^= data.draw(st.sampled_from([0, 1, 128]))
    path.write_bytes(whole[: data.draw(st.sampled_from([len(whole), len(whole) // 3]) | st.integers(1, len(whole)))])
    try:
        count = len(list(tf.data.TFRecordDataset(path)))
    except tf.errors.DataLossError:
        count = None
    # TensorFlow passes over a tail that is too short for a header. That is a cut-off file too.
    if count is None or path.stat().st_size != count * len(whole) // 3:
        with pytest.raises(sl.ShardError, match=r"record \d, offset \d+"):
            labels_in(path)
    else:
        assert labels_in(path) == list(range(count))


@pytest.mark.parametrize(
    ("record", "options"),
    [
        (lambda planes: {"img": planes.tobytes(), "shape": planes.shape}, {}),
        (lambda planes: {"img": planes, "shape": (1, *planes.shape)}, {}),
        (lambda planes: {"img": tf.io.serialize_tensor(planes).numpy()}, {}),
        (lambda planes: {"img": planes.tobytes(), "shape": planes.shape}, {"raw_shape": (4, 5, 3)}),
        (lambda planes: {"img": planes.tobytes(), "height": 4, "width": 5}, {"raw_shape": (3, 4, 5)}),
    ],
)
def test_raw_pixels_stored_channels_first(tmp_path, first_batch, record, options):
    path = write(tmp_path / "data", map(record, PIXELS.transpose(0, 3, 1, 2)))
    assert_same(first_batch(path, sl.Image("img", dtype="uint8", **options)), [PIXELS])


@pytest.mark.parametrize("stated", [{}, {"height": 4, "width": 5}, {"shape": (4, 5, 3)}])
def test_raw_base64_is_named(tmp_path, first_batch, stated):
    path = write(tmp_path / "data", [{"img": base64.b64encode(PIXELS[0].tobytes()), **stated}])
    with pytest.raises(sl.SampleError, match="base64"):
        first_batch(path, sl.Image("img", "rgba"))


def test_raw_int16_keeps_its_values(tmp_path, first_batch):
    stored = PIXELS[..., :1].astype(np.int16) * 9 - 1000
    path = write(tmp_path / "data", [{"img": pixels.tobytes(), "height": 4, "width": 5} for pixels in stored])
    fields = sl.Image("img", "bands", raw_dtype="int16"), sl.Mask("img", raw_dtype="int16", name="mask")
    assert_same(first_batch(path, fields), [stored.astype(np.float32), stored.astype(np.int32)])
    with pytest.raises(sl.ConfigError, match="big-endian"):
        sl.Mask("img", raw_dtype=">i2")


@pytest.mark.parametrize("color_mode", ["grayscale", "rgb"])
def test_raw_floats_beside_a_depth_of_4_are_refused(tmp_path, first_batch, color_mode):
    heights = np.float32(PIXELS[0, ..., :1] / 255)
    heights[0, 0] = -np.nan
    path = write(tmp_path / "data", [{"img": heights.tobytes(), "height": 4, "width": 5, "depth": 4}])
    with pytest.raises(sl.SampleError, match='raw_dtype="float32"'):
        first_batch(path, sl.Image("img", color_mode))
    assert_same(first_batch(path, sl.Image("img", color_mode, raw_dtype="float32"))[0][0, ..., :1], heights)
    assert first_batch(path, sl.Image("img", "rgba", dtype="uint8", raw_dtype="uint8"))[0].shape == (1, 4, 5, 4)


@pytest.mark.parametrize("depth", [np.full(20, 7.5), np.full(20, np.nan), np.full(20, 2), 1.5])
def test_raw_pixels_beside_a_depth_that_counts_no_channels(tmp_path, first_batch, depth):
    path = write(tmp_path / "data", [{"img": PIXELS[0].tobytes(), "height": 4, "width": 5, "depth": depth}])
    assert_same(first_batch(path, sl.Image("img", dtype="uint8")), [PIXELS[:1]])


def test_raw_bands(tmp_path):
    def read(record, **options):
        field = sl.Image("img", "bands", raw_dtype="float32", **options)
        return sl.TFRecordSequence(write(tmp_path / "data", [record]), inputs=field, targets=None)[0][0][0]

    bands = np.random.default_rng(0).normal(size=(8, 8, 13)).astype(np.float32)
    assert_same(read({"img": bands.tobytes(), "shape": bands.shape}), bands)
    assert_same(read({"img": bands.tobytes(), "height": 8, "width": 8}), bands)
    field = sl.Image("img", "bands", raw_dtype="float32")
    with pytest.raises(sl.ConfigError, match="to_tf_dataset"):
        sl.tfrecord_dataset(tmp_path / "data", size=4, inputs=field, targets=None)
    planes = {"img": bands.transpose(2, 0, 1).tobytes(), "shape": (13, 8, 8)}
    with pytest.raises(sl.SampleError, match=r"channels first.*raw_shape=\(8, 8, 13\)"):
        read(planes)
    assert_same(read(planes, raw_shape=(8, 8, 13)), bands)


def test_keys_that_all_differ_stay_out_of_the_frame(tmp_path):
    rows = [{"value": 1.0, f"tag/{number}": 1} for number in range(200)]
    rows[3]["rare"] = rows[9]["rare"] = 5
    sequence = sl.TFRecordSequence(write(tmp_path / "data", rows), inputs=sl.Values("value"), targets=None)
    assert list(sequence.df.columns) == ["rare", "value", "record_number"]
