"""What a sequence hands out. Tests that take `make_sequence` run over files, both caches and shards."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from painted import assert_same, epoch_numbers, flat, numbers, random_manifest

import seqloader as sl


def test_a_batch_pairs_renders_with_their_wireframes(make_sequence, df):
    sequence = make_sequence(df, 10, seed=0)
    assert isinstance(sequence, keras.utils.Sequence)
    assert [len(renders) for renders, _ in sequence] == [10, 10, 10, 10, 8]
    for index in range(len(sequence)):
        renders, wireframes = sequence[index]
        assert (renders.shape[1:], wireframes.shape[1:]) == ((8, 8, 3), (8, 8, 1))
        assert renders.dtype == wireframes.dtype == np.float32
        assert numbers(renders) == [255 - number for number in numbers(wireframes)] == list(sequence.rows(index).Id)
    assert_same(sequence[-1], sequence[4])
    with pytest.raises(IndexError):
        sequence[5]


def test_train_mode_shuffles_from_the_first_epoch_and_at_each_end(make_sequence, df):
    sequence = make_sequence(df, 10, seed=0)
    orders = [list(range(48))]
    for _ in range(3):
        orders.append(epoch_numbers(sequence))
        sequence.on_epoch_end()
    assert all(sorted(order) == orders[0] for order in orders)
    assert len(set(map(tuple, orders))) == 4
    sequence.set_epoch(1)
    assert epoch_numbers(sequence) == orders[2]


@pytest.mark.parametrize("mode", ["val", "validation", "test", "predict"])
def test_other_modes_keep_manifest_order(df, mode):
    sequence = sl.DataSequence(df, 10, mode)
    sequence.on_epoch_end()
    assert epoch_numbers(sequence) == list(range(48))


def test_seeds_and_epochs_do_not_stand_in_for_each_other(df):
    first, second = sl.DataSequence(df, seed=0), sl.DataSequence(df, seed=1)
    first.on_epoch_end()
    assert list(first.indexes) != list(second.indexes)
    keras.utils.set_random_seed(5)
    drawn = sl.DataSequence(df).seed
    keras.utils.set_random_seed(5)
    assert sl.DataSequence(df).seed == drawn != sl.DataSequence(df).seed


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_batch_depends_on_nothing_but_data_settings_seed_epoch_and_index(make_sequence, tmp_path, dtype):
    df = random_manifest(tmp_path, 20)
    keywords = {"inputs": (sl.Image("Model", dtype=dtype), sl.Noise(3)), "size": (9, 9), "seed": 3}
    for transform in (None, [sl.RandomFlip(), sl.RandomAffine(), sl.ColorJitter()]):
        expected = list(sl.DataSequence(df, 4, threads=1, transform=transform, **keywords))
        sequence = make_sequence(df, 4, threads=5, transform=transform, **keywords)
        for order in ([0, 1, 2, 3, 4], [3, 0, 4, 4, 1]):
            assert_same([sequence[index] for index in order], [expected[index] for index in order])
        with ThreadPoolExecutor(4) as callers:
            assert_same(list(callers.map(sequence.__getitem__, [0, 1, 2, 3, 4] * 3)), expected * 3)


def test_a_loop_that_calls_both_hooks_and_stops_early_gets_new_epochs(df):
    sequence, seen = sl.DataSequence(df, 8), []
    for _ in range(3):
        sequence.on_epoch_begin()
        seen.append(tuple(epoch_numbers(islice(sequence, 2))))
        sequence.on_epoch_end()
    assert [len(numbers) for numbers in set(seen)] == [16] * 3


def test_update_reaches_a_validation_loop_that_never_ends_an_epoch(df):
    sequence = sl.DataSequence(df, 8, "val")
    list(sequence)
    sequence.update(df[:3])
    assert epoch_numbers(sequence) == [0, 1, 2]


def test_held_batches_and_their_views_are_aligned_and_never_overwritten(make_sequence, df):
    sequence = make_sequence(df, 8, size=(64, 64), seed=0)
    held = []
    for _ in range(3):
        for index, (renders, _) in enumerate(sequence):
            assert renders.ctypes.data % 64 == 0
            if index % 2:
                held.append((renders[2:, ::2], numbers(renders)[2:]))
        sequence.on_epoch_end()
    assert all(numbers(view) == expected for view, expected in held)


def test_changing_a_batch_changes_no_later_one(make_sequence, df):
    sequence = make_sequence(df, 8, "val", targets=sl.Values("Id"))
    expected = copy.deepcopy(sequence[0])
    for array in flat(sequence[0]):
        array[:] = 77
    assert_same(sequence[0], expected)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_gives_the_same_batches_and_moves_on_its_own(make_sequence, df, duplicate):
    sequence = make_sequence(df, 8, transform=sl.RandomAffine(), sampler=sl.ClassRuns("Class", 4))
    sequence.on_epoch_end()
    expected = sequence[0]
    other = duplicate(sequence)
    assert_same(other[0], expected)
    other.on_epoch_end()
    assert (sequence.epoch, other.epoch) == (1, 2)
    assert_same(sequence[0], expected)


def test_rows_are_taken_by_position(make_sequence, df):
    mixed = pd.concat([df.sample(5, random_state=0), df.iloc[[1, 1]]])
    mixed["Model"] = mixed["Model"].map(Path)
    sequence = make_sequence(mixed, 4, "val")
    expected = mixed.Id.tolist()
    mixed.iloc[:] = mixed.iloc[::-1].to_numpy()
    assert epoch_numbers(sequence) == expected


def test_what_a_hand_written_sequence_has(make_sequence, df):
    sequence = make_sequence(df, 8, seed=0)
    assert (sequence.bsz, sequence.mode) == (8, "train")
    if make_sequence.source != "cells":
        # In the archives, each path follows that of its archive.
        pd.testing.assert_frame_equal(sequence.df.replace(r".*/cad\.(zip|tar)", "", regex=True), df)
        assert (sequence.Model_list, sequence.Wireframe_list) == (list(sequence.df.Model), list(sequence.df.Wireframe))
    assert list(sequence.indexes) == epoch_numbers(sequence)
    assert_same(sequence[1], (sequence.get_batch_Models(1), sequence.get_batch_Wireframes(1)))

    sequence[0]
    random.shuffle(sequence.indexes)
    assert numbers(sequence[1][0]) == list(sequence.indexes[8:16])
    sequence.indexes = range(47, 27, -1)
    assert epoch_numbers(sequence) == list(range(47, 27, -1))
    sequence.on_epoch_end()
    assert sorted(sequence.indexes) == list(range(48))
    with pytest.raises(sl.ConfigError, match="holds 48"):
        sequence.indexes = [0, 48]


def test_structures_of_fields(make_sequence, df):
    df["x"], df["y"], df["Weight"] = df.Id / 3, df.Id * 2.0, np.float32(0.5)
    df["Pose"] = [np.eye(2) * number for number in df.Id]
    inputs, targets, weights = make_sequence(
        df,
        3,
        "val",
        inputs={"z": sl.Image("Model", dtype="uint8"), "a": [sl.Values("Pose"), sl.Noise((2, 2))]},
        targets=(sl.Values(["x", "y"]), sl.Label("Class", classes=sl.class_names(df), one_hot=True), sl.Label("Id")),
        weights=sl.Values("Weight"),
    )[1]
    assert numbers(inputs["z"]) == targets[2].tolist() == [3, 4, 5]
    assert isinstance(inputs["a"], tuple)
    assert_same(inputs["a"][0], np.eye(2) * np.array([3, 4, 5])[:, None, None])
    assert_same(targets[0], np.array([[1, 6], [4 / 3, 8], [5 / 3, 10]]))
    assert_same(targets[1], np.eye(4, dtype=np.float32)[[3, 0, 1]])
    assert_same(weights, np.full(3, 0.5, np.float32))
    assert len(make_sequence(df, targets=None)[0]) == 1


def test_drop_remainder_gives_full_batches_only(df):
    assert [len(renders) for renders, _ in sl.DataSequence(df, 20, drop_remainder=True)] == [20, 20]


def test_class_ids_agree_between_splits_and_later_rows(make_sequence, df):
    df["Class"] = pd.Categorical(df["Class"], ["class3", "class2", "class1", "class0"])
    sequence = make_sequence(df, 4, "val", targets=sl.Label("Class"))
    assert sequence[0][1].tolist() == [3, 2, 1, 0]
    later = df.iloc[[0, 1, 5]].assign(Class=pd.Categorical(["class0", "a new one", "class1"]))
    sequence.update(later)
    sequence.on_epoch_end()
    assert sequence[0][1].tolist() == [3, 4, 2]


def test_noise_is_fresh_for_every_sample_and_epoch_but_steady_in_validation(make_sequence, df):
    inputs = sl.Noise(5), sl.Noise(5, name="more", distribution="uniform")
    draws = {}
    for mode in ("train", "val"):
        sequence = make_sequence(df, 16, mode, inputs=inputs, seed=0)
        draws[mode] = []
        for _ in range(3):
            draws[mode] += [np.hstack(noises) for noises, _ in sequence]
            sequence.on_epoch_end()
    train = np.vstack(draws["train"])
    assert len(np.unique(train, axis=0)) == 144
    assert abs(train[:, :5].mean()) < 0.15 and 0.85 < train[:, :5].std() < 1.15
    assert 0 <= train[:, 5:].min() < train[:, 5:].max() < 1
    assert_same(draws["val"], draws["val"][:3] * 3)


def test_update_waits_for_the_next_epoch(make_sequence, df):
    sequence = make_sequence(df, 8, seed=0)
    seen = []
    for renders, _ in sequence:
        sequence.update(df.iloc[40:30:-1].reset_index(drop=True))
        seen += numbers(renders)
    assert sorted(seen) == list(range(48))
    sequence.on_epoch_end()
    assert sorted(epoch_numbers(sequence)) == list(range(31, 41))
    sequence.on_epoch_end()
    sequence.update(df.iloc[:3])
    assert sorted(epoch_numbers(sequence)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"mode": "training"}, "'train', 'val'"),
        ({"size": (8, 8, 3)}, r"size must be \(height, width\)"),
        ({"inputs": "Model"}, "inputs takes a field"),
        ({"inputs": sl.Image("Render")}, "no column 'Render'.*'Model', 'Wireframe'"),
        ({"targets": sl.Image("Model")}, "both named 'Model'"),
        ({"targets": sl.Label("Class")}, "classes=.*Categorical"),
        ({"targets": sl.Label("Class", classes=["class0"])}, "Row 1, column 'Class'.*'class1' is not among"),
        ({"targets": sl.Label("Id", classes=10, one_hot=True)}, "Row 10.*not from 0 to 9"),
        ({"targets": sl.Values("Name")}, "Row 0, column 'Name'.*not a number"),
        ({"sampler": sl.Shuffle}, "sampler takes a function"),
        ({"sampler": lambda df, epoch, rng: df.Id > 3}, "list of row positions"),
        ({"sampler": lambda df: [0]}, "sampler takes a function"),
        ({"cache": "simplecache::memory://a"}, "chain of URLs"),
        ({"transform": sl.RandomFlip}, "transform takes a function"),
        ({"on_error": "skip"}, "'raise', 'replace'"),
        ({"cache": True}, 'cache must be "memory"'),
        ({"batch_size": 64, "drop_remainder": True}, "gives no batch"),
    ],
)
def test_a_wrong_argument_is_named_at_once(df, keywords, message):
    with pytest.raises(sl.SeqloaderError, match=message):
        sl.DataSequence(df, **keywords)


def test_values_never_lose_fractions_silently(df):
    sequence = sl.DataSequence(df, targets=sl.Values("Id"))
    with pytest.raises(sl.ConfigError, match="int64 cannot hold"):
        sequence.update(df.assign(Id=df.Id / 2))


@pytest.mark.parametrize(
    ("folder", "patterns"),
    [
        ("chair", {"Image": "JPEGImages/{Name}.jpg", "Mask": "Annotations/{Name}.png"}),
        ("lung_demo/Data", {"Image": "{Name}.*", "Mask": "{Name}-mask.*"}),
    ],
)
def test_other_peoples_layouts(make_sequence, real_data, folder, patterns):
    df = sl.build_manifest(real_data / folder, patterns).iloc[:4]
    mask = sl.Mask("Mask") if folder == "chair" else sl.Mask("Mask", threshold=127)
    images, masks = make_sequence(df, 4, "val", size=(48, 48), inputs=sl.Image("Image"), targets=mask)[0]
    assert_same(images[3], sl.load_image(df.Image[3], size=(48, 48)))
    assert set(masks.ravel()) == {0, 1}
