import json
import shutil
import signal
import subprocess
from itertools import islice

import numpy as np
import pytest
from painted import assert_same, epoch_numbers, painted_manifest, random_manifest
from processes import output_of, python

import seqloader as sl

SETTINGS = {"inputs": (sl.Image("Model"), sl.Noise(3)), "transform": [sl.RandomFlip(), sl.ColorJitter()]}


@pytest.mark.parametrize("steps", [0, 2, 5])
def test_a_loop_goes_on_with_the_very_same_batches(make_sequence, tmp_path, steps):
    df = random_manifest(tmp_path, 18)
    # A state follows files into archives, caches and shards. Cells and read= are other data.
    original = (make_sequence if make_sequence.source in ("cells", "read") else sl.DataSequence)(df, 4, **SETTINGS)
    original.set_epoch(2)
    batches = iter(original)
    list(islice(batches, steps))
    text = json.dumps(original.state_dict())
    assert len(text) < 1000

    resumed = make_sequence(df, 4, **SETTINGS)
    resumed.load_state_dict(json.loads(text))
    assert (resumed.seed, resumed.state_dict()) == (original.seed, json.loads(text))
    assert_same(resumed[0], original[0])
    assert_same(list(resumed), list(batches))
    for sequence in (original, resumed):
        sequence.on_epoch_end()
    assert_same(list(resumed), list(original))


def test_a_state_follows_its_data_to_another_folder(tmp_path):
    original = sl.DataSequence(painted_manifest(tmp_path / "here", 12), 4)
    rest = original.indexes[4:].tolist()
    batches = iter(original)
    next(batches)
    shutil.move(tmp_path / "here", tmp_path / "there")
    resumed = sl.DataSequence(painted_manifest(tmp_path / "there", 12), 4)
    resumed.load_state_dict(original.state_dict())
    assert epoch_numbers(resumed) == rest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda df: {"df": df[8:]}, "rows was 48 but is 40"),
        (lambda df: {"df": df[::-1]}, "data was"),
        (lambda df: {"batch_size": 5}, "batch_size was 4 but is 5"),
        (lambda df: {"seed": 8}, "seed was 7 but is 8"),
        (lambda df: {"size": 6}, r"size was None.* but is \(6, 6\)"),
        (lambda df: {"mode": "val"}, "mode was train"),
        (lambda df: {"sampler": sl.ClassRuns("Class", 3)}, "sampler was ClassRuns.*length=2.*length=3"),
        (lambda df: {"df": df.assign(Class=df.Id // 12)}, "another order of rows"),
        (lambda df: {"transform": sl.RandomFlip()}, "transform was none but is RandomFlip"),
        (lambda df: {"targets": None}, "targets was Image.* but is none"),
    ],
)
def test_state_from_other_data_or_settings_is_refused(df, change, message):
    settings = {"df": df, "batch_size": 4, "seed": 7, "sampler": sl.ClassRuns("Class", 2)}
    saved, other = sl.DataSequence(**settings), sl.DataSequence(**{**settings, **change(df)})
    saved.set_epoch(3)
    with pytest.raises(sl.ConfigError, match=message):
        other.load_state_dict(saved.state_dict())
    assert other.epoch == 0


def test_what_is_no_state_or_a_newer_one_is_refused(df):
    sequence = sl.DataSequence(df)
    for state, message in [({}, "not a state"), ("text", "not a state"), ({"version": 3}, "Upgrade")]:
        with pytest.raises(sl.ConfigError, match=message):
            sequence.load_state_dict(state)
    sequence.indexes = range(48)
    with pytest.raises(sl.ConfigError, match="set through `indexes`"):
        sequence.state_dict()


@pytest.mark.parametrize(
    "damage",
    [
        {"version": "1"},
        {"world_size": 0},
        {"world_size": 10**12},
        {"step": -1},
        {"epoch": None},
        {"settings": "text"},
        {"settings": {"batch_size": 0}},
        {"earlier": 3},
        {"earlier": [[2, 4]]},
        {"earlier": [[0, 4, 1]]},
        {"earlier": [[2, "4", 1.5]]},
    ],
    ids=str,
)
def test_a_malformed_state_is_refused(df, damage):
    sequence = sl.DataSequence(df, 4)
    with pytest.raises(sl.ConfigError, match="not a state"):
        sequence.load_state_dict({**sequence.state_dict(), **damage})


def test_a_state_that_came_back_with_numpy_numbers_can_be_saved_again(df):
    state = sl.DataSequence(df, 4, seed=0, shard=(0, 2)).state_dict()
    sequence = sl.DataSequence(df, 4)
    sequence.load_state_dict({**state, "step": np.int64(1), "world_size": np.int64(2)})
    assert json.loads(json.dumps(sequence.state_dict()))["earlier"] == [[2, 4, 1]]


TRAINING = """
    import json, os, signal, sys, seqloader as sl
    from recording import AfterEachBatch, Recorder
    manifest, checkpoint, fatal_step = sys.argv[1], sys.argv[2], int(sys.argv[3])
    inputs = sl.Image("Model"), sl.Noise(2)
    sequence, model = sl.DataSequence(sl.load_manifest(manifest), 5, inputs=inputs, seed=1), Recorder()
    model(sequence[0][0])
    if os.path.exists(checkpoint + ".json"):
        model.load_weights(checkpoint + ".weights.h5")
        sequence.load_state_dict(json.load(open(checkpoint + ".json")))

    def after_batch(step):
        if step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        if step % 3 == 0:
            model.save_weights(checkpoint + ".weights.h5")
            with open(checkpoint + ".json", "w") as file:
                json.dump(sequence.state_dict(), file)

    callbacks = [AfterEachBatch(after_batch)]
    model.fit(sequence, initial_epoch=sequence.epoch, epochs=3, verbose=0, callbacks=callbacks)
    print(json.dumps([model.facts().tolist(), float(model.gain.numpy())]))
"""


@pytest.mark.slow
def test_training_that_is_killed_twice_equals_an_unbroken_run(df, tmp_path):
    manifest = tmp_path / "rows.pkl"
    sl.save_manifest(df, manifest)
    for fatal_step in (14, 5):
        with python(TRAINING, manifest, tmp_path / "broken", fatal_step, stderr=subprocess.DEVNULL) as child:
            assert child.wait(300) == -signal.SIGKILL
    resumed, unbroken = (json.loads(output_of(TRAINING, manifest, tmp_path / run, 0)) for run in ("broken", "whole"))
    assert len(unbroken[0]) == 3 * 48
    assert resumed == unbroken
