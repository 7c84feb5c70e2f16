"""`tfrecord_dataset`, `to_tf_dataset`, and training loops written in TensorFlow."""

from inspect import signature

import keras
import numpy as np
import pytest
import tensorflow as tf
from painted import assert_same, epoch_numbers, flat, random_manifest, save
from PIL import Image
from recording import Recorder
from versions import needs_tensorflows_zstd

import seqloader as sl

ALL = list(range(48))


@pytest.fixture
def folder(df, tmp_path):
    sl.write_shards(df, tmp_path, shard_size=10, codec="raw")
    return tmp_path


@pytest.mark.parametrize(
    ("codec", "dtype"),
    [pytest.param("zstd", "float32", marks=needs_tensorflows_zstd), ("raw", "uint8"), ("original", "float32")],
)
def test_the_native_pipeline_gives_the_sequences_batches(tmp_path, codec, dtype):
    df = random_manifest(tmp_path, 10).assign(Third=lambda df: df.Id / 3, Class=list("ab") * 5)
    keywords = {
        "inputs": {"render": sl.Image("Model", dtype=dtype), "third": sl.Values("Third")},
        "targets": (sl.Mask("Mask"), sl.Label("Class", classes=["b", "a"], one_hot=True), sl.Label("Id")),
    }
    sl.write_shards(df, tmp_path / "set", fields=(sl.Image("Model"), sl.Mask("Mask")), codec=codec, shard_size=3)
    dataset = sl.tfrecord_dataset(tmp_path / "set", 4, "val", **keywords)
    assert dataset.cardinality() == 3
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()
    for native, exact in zip(flat(list(dataset)), flat(list(sl.DataSequence(df, 4, "val", **keywords))), strict=True):
        assert (native.shape, native.dtype) == (exact.shape, exact.dtype)
        np.testing.assert_allclose(native, exact, rtol=2e-7)


def test_the_native_pipeline_trains_on_every_row_in_a_new_order_with_new_noise(folder):
    model = Recorder()
    dataset = sl.tfrecord_dataset(folder, 5, inputs=(sl.Image("Model"), sl.Noise(2)), seed=0)
    first, second = model.fit_epochs(dataset, epochs=2, shuffle=False)
    assert sorted(first) == sorted(second) == ALL != first != second
    assert len(set(model.facts()[:, 1])) == 96


def test_native_ranks(df, tmp_path):
    def ranks(mode):
        return [epoch_numbers(sl.tfrecord_dataset(tmp_path, 4, mode, shard=(rank, 2), seed=0)) for rank in range(2)]

    sl.write_shards(df[:11], tmp_path, shard_size=3, codec="raw")
    assert np.unique(ranks("train")).shape == (10,)
    assert sorted(number for share in ranks("val") for number in share) == ALL[:11]


def test_what_tensorflow_cannot_read_is_refused(df, tmp_path):
    sl.write_shards(df, tmp_path, codec="lz4")
    with pytest.raises(sl.ConfigError, match=r"LZ4.*to_tf_dataset"):
        sl.tfrecord_dataset(tmp_path)


def test_zstd_is_refused_where_tensorflow_lacks_it(df, tmp_path, monkeypatch):
    sl.write_shards(df[:2], tmp_path)
    monkeypatch.setattr(tf, "__version__", "2.19.1")
    with pytest.raises(sl.ConfigError, match=r"from 2\.20 on.*to_tf_dataset"):
        sl.tfrecord_dataset(tmp_path)


def test_any_sequence_as_a_dataset_moves_on_with_each_pass(make_sequence, df):
    dataset = make_sequence(df, 5, seed=0).to_tf_dataset()
    assert dataset.cardinality() == 10
    reference = sl.DataSequence(df, 5, seed=0)
    for ids in Recorder().fit_epochs(dataset, epochs=3, shuffle=False):
        assert ids == list(reference.indexes)
        reference.on_epoch_end()
    assert_same(next(iter(dataset)), reference[0])


def test_a_dataset_never_changes_its_length_silently(df):
    sequence = sl.DataSequence(df[:16], 8)
    dataset = sequence.to_tf_dataset()
    sequence.update(df)
    with pytest.raises(tf.errors.OpError, match="has 6 batches, but the dataset was made with 2"):
        next(iter(dataset))


def test_the_first_pass_of_a_resumed_dataset_is_the_rest_of_its_epoch(df):
    first, sequence = (sl.DataSequence(df, 8, seed=0) for _ in range(2))
    loop = iter(first)
    next(loop), next(loop)
    sequence.load_state_dict(first.state_dict())
    dataset = sequence.to_tf_dataset()
    assert [len(list(dataset)) for _ in range(2)] == [4, 6]


def test_one_turned_photo_among_many_is_refused(df, tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    df.loc[1, "Model"] = save(tmp_path / "turned.jpg", np.zeros((8, 8, 3), np.uint8), exif=exif)
    sl.write_shards(df, tmp_path / "set", codec="original")
    with pytest.raises(sl.ConfigError, match="EXIF"):
        sl.tfrecord_dataset(tmp_path / "set")


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gradient_tape_loop_learns(df, compiled):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.2)

    def step(renders, wireframes):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(renders) - wireframes) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    step = tf.function(step) if compiled else step
    sequence = sl.DataSequence(df, 16)
    for _ in range(30):
        losses = [float(step(*batch)) for batch in sequence]
        sequence.on_epoch_end()
    assert max(losses) < 1e-3


def test_what_only_a_sequence_can_do_is_refused(df, tmp_path):
    sl.write_shards(df[:2], tmp_path)
    keywords = set(signature(sl.DataSequence).parameters) - {"df", *signature(sl.tfrecord_dataset).parameters}
    assert {"patches", "views", "batch_transform", "transform", "sampler"} <= keywords
    for options in [{"size": "native"}, {"inputs": sl.Image("Model", view=0)}, *({name: 1} for name in keywords)]:
        with pytest.raises(sl.ConfigError, match=r"to_tf_dataset\(\)"):
            sl.tfrecord_dataset(tmp_path, **options)
