"""Writing shards and reading them back."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import tensorflow as tf
from painted import assert_same, contents, epoch_numbers, random_manifest, save
from processes import output_of, python, wait_until
from versions import needs_tensorflows_zstd

import seqloader as sl


@pytest.fixture
def shards(df, tmp_path):
    return [Path(path) for path in sl.write_shards(df, tmp_path / "set", shard_size=20)]


@pytest.mark.parametrize("codec", ["auto", "zstd", "lz4", "raw", "original"])
@pytest.mark.parametrize("packed_size", [(9, 7), None])
def test_every_codec_gives_the_batches_of_the_files(tmp_path, codec, packed_size):
    df = random_manifest(tmp_path, 10)
    df.loc[3, "Wireframe"] = save(tmp_path / "deep.png", np.arange(144, dtype=np.uint16).reshape(12, 12) * 400)
    targets = sl.Image("Wireframe", "grayscale", resize="lines"), sl.Mask("Mask", ids={0: 5, 1: 300})
    sl.write_shards(df, tmp_path / "set", size=packed_size, fields=(sl.Image("Model"), targets), codec=codec)
    keywords = {"size": (9, 7), "targets": targets, "seed": 1}
    expected = list(sl.DataSequence(df, 4, **keywords))
    shutil.rmtree(tmp_path / "Model")
    assert_same(list(sl.TFRecordSequence(tmp_path / "set", 4, **keywords)), expected)


def test_photos_keep_their_bytes_unless_they_shrink_a_lot(real_data, tmp_path):
    df = sl.build_manifest(real_data / "chair", {"Image": "JPEGImages/{Name}.jpg", "Mask": "Annotations/{Name}.png"})
    for size, codecs in [((256, 256), ["original", "zstd"]), ((32, 32), ["zstd", "zstd"])]:
        sl.write_shards(df[:8], tmp_path, size=size, fields=(sl.Image("Image"), sl.Mask("Mask")))
        assert [item["codec"] for item in json.loads((tmp_path / "seqloader.json").read_text())["pictures"]] == codecs


@pytest.mark.parametrize("keep_indexes", [True, False])
def test_every_column_travels_along(df, tmp_path, keep_indexes):
    df = df[:3].assign(
        Text=["007", None, "螺母"],
        Fraction=[0.1, np.nan, 1e300],
        Single=np.float32([0.1, 2, 3]),
        Flag=[True, False, True],
        Gaps=pd.array([2**60 + 1, None, -3], "Int64"),
        Kind=pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True),
        When=pd.to_datetime(["2020-01-02", None, "2021-03-04"], utc=True),
        Blob=[b"\xff\0", b"", None],
        Pose=[np.eye(3), np.arange(4, dtype=np.uint8), np.zeros((0, 2))],
    )
    sl.write_shards(df, tmp_path, shard_size=2)
    for index in () if keep_indexes else tmp_path.glob("*.index"):
        index.unlink()
    stored = sl.TFRecordSequence(tmp_path).df
    pd.testing.assert_frame_equal(stored, df, check_exact=True)
    assert_same(list(stored.Pose), list(df.Pose))


@pytest.mark.parametrize("keep_indexes", [True, False])
def test_a_column_may_be_missing_throughout_a_shard(df, tmp_path, keep_indexes):
    df = df[:2].assign(Gaps=pd.array([None, 3], "Int64"), Fraction=[np.nan, 0.5], Text=["a", None])
    sl.write_shards(df, tmp_path, shard_size=1)
    for index in () if keep_indexes else tmp_path.glob("*.index"):
        index.unlink()
    pd.testing.assert_frame_equal(sl.TFRecordSequence(tmp_path).df, df, check_exact=True)


def test_a_column_that_cannot_be_stored_is_named(df, tmp_path):
    with pytest.raises(sl.ManifestError, match="Column 'Notes' holds"):
        sl.write_shards(df.assign(Notes=[{"a": 1}] * len(df)), tmp_path)


@needs_tensorflows_zstd
def test_stock_tensorflow_reads_the_shards(shards):
    examples = [tf.train.Example.FromString(data.numpy()) for data in tf.data.TFRecordDataset(list(map(str, shards)))]
    assert [example.features.feature["Id"].int64_list.value[0] for example in examples] == list(range(48))
    pixels = tf.io.decode_compressed(examples[7].features.feature["Model"].bytes_list.value[0], "ZSTD")
    assert pixels.numpy() == bytes([7]) * (8 * 8 * 3)


@pytest.mark.parametrize("place", ["", "*", "*.tfrecord", "seqloader.json"])
def test_ways_to_name_a_set(shards, place):
    (shards[0].parent / "_SUCCESS").touch()
    assert epoch_numbers(sl.TFRecordSequence(shards[0].parent / place, mode="val")) == list(range(48))


def test_some_shards_or_several_sets(df, shards, tmp_path):
    assert epoch_numbers(sl.TFRecordSequence(shards[2], mode="val")) == list(range(40, 48))
    sl.write_shards(df[:2], tmp_path / "more")
    assert epoch_numbers(sl.TFRecordSequence([tmp_path / "more", shards[2]], mode="val"))[:3] == [0, 1, 40]
    sl.write_shards(df[:2], tmp_path / "more", size=4)
    with pytest.raises(sl.ShardError, match="same columns and settings"):
        sl.TFRecordSequence([tmp_path / "more", shards[2]])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"size": (6, 6)}, r"stored with size=\(4, 4\), but the field asks for size=\(6, 6\)"),
        ({"inputs": sl.Image("Model", "grayscale")}, "color_mode='rgb'.*color_mode='grayscale'"),
        ({"targets": sl.Mask("Wireframe")}, "color_mode='grayscale'.*color_mode='mask'"),
        ({"inputs": sl.Image("Render")}, "'Render', only of 'Model', 'Wireframe'"),
    ],
)
def test_a_conflicting_field_is_refused_with_both_settings(df, tmp_path, keywords, message):
    sl.write_shards(df, tmp_path, size=(4, 4))
    with pytest.raises(sl.ConfigError, match=message):
        sl.TFRecordSequence(tmp_path, **keywords)


def test_update_refuses_rows_that_the_shards_lack(df, shards):
    with pytest.raises(sl.ManifestError, match=r"Row 0.*not in the shards"):
        sl.TFRecordSequence(shards[0].parent).update(df.assign(Wireframe=df.Wireframe[::-1].to_numpy()))


@pytest.mark.parametrize("read_before", [False, True])
def test_a_flipped_bit_anywhere_is_an_error_with_shard_record_and_offset(df, tmp_path, read_before):
    (shard,) = map(Path, sl.write_shards(df[:2], tmp_path))
    whole = shard.read_bytes()
    second = 16 + int.from_bytes(whole[:8], "little")
    sequence = sl.TFRecordSequence(tmp_path, mode="val")
    if read_before:
        assert epoch_numbers(sequence) == [0, 1]
    for position in [*range(second - 20, second + 20), *range(0, len(whole), 23)]:
        shard.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        record, offset = (0, 0) if position < second else (1, second)
        with pytest.raises(sl.ShardError, match=f"Row {record}.*{shard.name} is damaged.* {record}, offset {offset}"):
            sequence[0]


def test_records_that_change_places_after_an_epoch_are_an_error(df, tmp_path):
    (shard,) = map(Path, sl.write_shards(df[1:3], tmp_path, codec="raw"))
    sequence = sl.TFRecordSequence(tmp_path, mode="val")
    assert epoch_numbers(sequence) == [1, 2]
    whole = shard.read_bytes()
    shard.write_bytes(whole[len(whole) // 2 :] + whole[: len(whole) // 2])
    with pytest.raises(sl.ShardError, match="has changed since it was indexed at record 0"):
        sequence[0]


@pytest.mark.parametrize(
    ("codec", "dtype"), [("zstd", "uint8"), ("zstd", "float32"), ("lz4", "uint16"), ("raw", "float32")]
)
def test_later_epochs_give_the_batches_of_the_files_too(tmp_path, codec, dtype):
    df = random_manifest(tmp_path, 10, size=(300, 400))  # So large that a batch is scaled in several runs.
    targets = sl.Image("Wireframe", "grayscale", dtype=dtype), sl.Mask("Mask"), sl.Values("Id")
    fields = {"inputs": (sl.Image("Model", dtype=dtype), sl.Noise(3)), "targets": targets}
    sl.write_shards(df, tmp_path / "set", fields=fields, codec=codec, shard_size=4)
    files = sl.DataSequence(df, 8, seed=1, **fields)
    shards = sl.TFRecordSequence(tmp_path / "set", 8, seed=1, threads=1, **fields)
    for _ in range(2):
        assert_same(list(shards), list(files))
        files.on_epoch_end()
        shards.on_epoch_end()


@pytest.mark.parametrize("pattern", ["", "*.tfrecord"])
@pytest.mark.parametrize("harm", ["cut", "cut between records", "missing", "swapped"])
def test_a_harmed_shard_never_gives_a_short_epoch(shards, pattern, harm):
    opened_before = sl.TFRecordSequence(shards[0].parent / pattern)
    data = shards[1].read_bytes()
    shards[1].unlink()
    first_record = 16 + int.from_bytes(data[:8], "little")
    if harm != "missing":
        shards[1].write_bytes({"cut": data[:-5], "swapped": shards[0].read_bytes()}.get(harm, data[:first_record]))
    place = "" if harm == "swapped" else r".* record \d+.* offset \d+"
    with pytest.raises(sl.ShardError, match=shards[1].name + place):
        sl.TFRecordSequence(shards[0].parent / pattern)
    with pytest.raises(sl.ShardError, match=shards[1].name + place):
        list(opened_before)


def test_a_damaged_index_is_built_again(df, shards):
    index = Path(f"{shards[0]}.index")
    whole = index.read_bytes()
    for position in range(0, len(whole), 401):
        index.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        sequence = sl.TFRecordSequence(shards[0].parent, mode="val")
        pd.testing.assert_frame_equal(sequence.df, df)
        assert epoch_numbers(sequence) == list(range(48))


def test_a_set_without_sound_metadata_is_refused(shards):
    metadata = shards[0].parent / "seqloader.json"
    whole = metadata.read_text()
    for text, message in [(whole[:99], "is damaged"), (whole.replace('"version": 3', '"version": 9'), "Upgrade")]:
        metadata.write_text(text)
        with pytest.raises(sl.ShardError, match=message):
            sl.TFRecordSequence(metadata.parent)
    metadata.unlink()
    with pytest.raises(sl.ShardError, match="unfinished"):
        sl.TFRecordSequence(metadata.parent)


def test_writing_again_replaces_the_set_and_gives_the_same_bytes_on_any_executor(df, shards, tmp_path):
    folder = shards[0].parent
    (folder / "notes.txt").write_text("mine")
    sl.write_shards(df[:9], folder, shard_size=4, overwrite=True)
    with ThreadPoolExecutor(3) as executor:
        sl.write_shards(df[:9], tmp_path / "other", shard_size=4, executor=executor)
    assert contents(folder) == {**contents(tmp_path / "other"), "notes.txt": b"mine"}


def test_a_bad_file_leaves_the_earlier_set_intact(df, shards):
    before = contents(shards[0].parent)
    df.loc[44, "Wireframe"] = "/nowhere/gone.png"
    with pytest.raises(sl.SampleError, match="Row 44, column 'Wireframe'"):
        sl.write_shards(df, shards[0].parent, size=4, shard_size=10, overwrite=True)
    assert contents(shards[0].parent) == before


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_set_intact(df, shards, tmp_path):
    before = contents(shards[0].parent)
    sl.save_manifest(df, tmp_path / "rows.pkl")
    script = """
        import resource, sys, seqloader as sl
        df = sl.load_manifest(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            sl.write_shards(df, sys.argv[2], size=64, codec="raw")
        except sl.StorageError as error:
            print(error)
    """
    assert "Free some space" in output_of(script, tmp_path / "rows.pkl", shards[0].parent)
    assert contents(shards[0].parent) == before


@pytest.mark.slow
@pytest.mark.parametrize("earlier_set", [True, False])
def test_a_kill_in_mid_write_leaves_nothing_that_looks_complete(df, tmp_path, earlier_set):
    folder = tmp_path / "set"
    earlier = sl.write_shards(df, folder) if earlier_set else []
    sl.save_manifest(df, tmp_path / "rows.pkl")
    script = """
        import sys, pandas as pd, seqloader as sl
        df = pd.concat([sl.load_manifest(sys.argv[1])] * 2000)
        sl.write_shards(df, sys.argv[2], size=32, shard_size=50, overwrite=True)
    """
    with python(script, tmp_path / "rows.pkl", folder, stderr=subprocess.DEVNULL):
        wait_until(lambda: any(folder.rglob("3.staged")))
    assert list(map(str, folder.rglob("*.tfrecord"))) == earlier
    if earlier_set:
        assert epoch_numbers(sl.TFRecordSequence(folder, mode="val")) == list(range(48))
    else:
        with pytest.raises(sl.ShardError, match="no TFRecord file"):
            sl.TFRecordSequence(folder)
    sl.write_shards(df, folder)
    assert len(os.listdir(folder)) == 3


def test_closing_lets_go_of_the_shards(shards):
    before = psutil.Process().num_fds()
    with sl.TFRecordSequence(shards[0].parent) as sequence:
        assert sorted(epoch_numbers(sequence)) == list(range(48))
    assert psutil.Process().num_fds() <= before
