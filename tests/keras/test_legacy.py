"""Legacy Keras. These tests run with `tf_keras` installed and TF_USE_LEGACY_KERAS=1, as in `.ci/oldest`."""

import os

import pytest
import tensorflow as tf
from painted import numbers
from recording import Recorder, planned

import seqloader as sl

pytestmark = [
    pytest.mark.skipif(os.environ.get("TF_USE_LEGACY_KERAS") != "1", reason="TF_USE_LEGACY_KERAS is not 1"),
    pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning"),
]


def legacy_model(seen, steps_per_execution=1):
    class Watcher(tf.keras.Sequential):
        def train_step(self, batch):
            tf.numpy_function(lambda images: seen.extend(numbers(images)), [batch[0]], [])
            return super().train_step(batch)

    assert tf.keras.Sequential.__module__.startswith("tf_keras.")
    model = Watcher([tf.keras.layers.Conv2D(1, 1, input_shape=(8, 8, 3))])
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    return model


@pytest.mark.parametrize(("steps", "epochs", "per_execution"), [(None, 2, 1), (4, 3, 1), (None, 2, 4)])
def test_fit_gets_each_epoch_in_order_while_the_sequence_also_validates(df, steps, epochs, per_execution):
    sequence, seen = sl.DataSequence(df, 8, seed=0), []
    model = legacy_model(seen, per_execution)
    for _ in range(2):
        model.fit(sequence, steps_per_epoch=steps, epochs=epochs, validation_data=sequence, verbose=0)
    assert seen == [row for epoch in range(4) for row in planned(df, epoch)]


def test_initial_epoch_and_a_state_in_mid_epoch_resume(df):
    sequence, seen, states = sl.DataSequence(df, 8, seed=0), [], []
    model = legacy_model(seen)
    keep = tf.keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: states.append(sequence.state_dict()))
    model.fit(sequence, initial_epoch=1, epochs=2, callbacks=[keep], verbose=0)
    sequence.load_state_dict(states[1])
    model.fit(sequence, epochs=2, verbose=0)
    assert seen == planned(df, 1) + planned(df, 1)[16:] + planned(df, 2)


def test_predict_keeps_manifest_order(df):
    model = tf.keras.Sequential([tf.keras.layers.Activation("linear")])
    assert numbers(model.predict(sl.DataSequence(df, 5, "predict"), verbose=0)) == list(range(48))


def test_keras_3_models_still_train(df):
    sequence = sl.DataSequence(df, 8, seed=0)
    assert Recorder().fit_epochs(sequence, epochs=2) == [planned(df, 0), planned(df, 1)]


def test_short_fits_and_a_restart_go_on_with_their_pass(df):
    sequence, seen = sl.DataSequence(df, 8, seed=0), []
    model = legacy_model(seen)
    model.fit(sequence, steps_per_epoch=4, initial_epoch=1, epochs=2, verbose=0)
    model.fit(sequence, steps_per_epoch=4, verbose=0)
    assert seen == planned(df, 0)[32:] + planned(df, 1)


@pytest.mark.parametrize("save_freq", ["epoch", 2])
def test_backup_and_restore_goes_on_with_the_data(df, tmp_path, save_freq):
    def crash(batch, logs):
        if len(seen) == 48 + 24:
            raise InterruptedError

    def run(*callbacks):
        backup = tf.keras.callbacks.BackupAndRestore(str(tmp_path), save_freq)
        legacy_model(seen).fit(sl.DataSequence(df, 8, seed=0), epochs=3, verbose=0, callbacks=[backup, *callbacks])

    seen = []
    with pytest.raises(InterruptedError):
        run(tf.keras.callbacks.LambdaCallback(on_batch_end=crash))
    seen[:] = [None] * 100
    run()
    assert seen[100:] == planned(df, 1)[0 if save_freq == "epoch" else 16 :] + planned(df, 2)


def test_a_wrapper_resumes_and_gets_new_epochs(df):
    class Wrapper(tf.keras.utils.Sequence):
        def __len__(self):
            return len(sequence)

        def __getitem__(self, index):
            return sequence[index]

    sequence, seen = sl.DataSequence(df, 8, seed=0), []
    sequence.load_state_dict({**sequence.state_dict(), "step": 2})
    legacy_model(seen).fit(Wrapper(), epochs=2, shuffle=False, verbose=0)
    assert seen == planned(df, 0)[16:] + planned(df, 1)
    with pytest.raises(sl.ConfigError, match="Drop steps_per_epoch"):
        legacy_model(seen).fit(Wrapper(), steps_per_epoch=7, verbose=0)


def test_a_dataset_follows_initial_epoch_and_refuses_a_backup(df, tmp_path):
    def run(**keywords):
        backup = tf.keras.callbacks.BackupAndRestore(str(tmp_path), delete_checkpoint=False)
        legacy_model(seen).fit(
            sl.DataSequence(df, 8, seed=0).to_tf_dataset(), verbose=0, callbacks=[backup], **keywords
        )

    seen = []
    run(initial_epoch=1, epochs=3)
    assert seen == planned(df, 1) + planned(df, 2)
    with pytest.raises(tf.errors.OpError, match="before the backup"):
        run(epochs=4)


def test_growth_and_workers_lose_no_row(df):
    sequence, seen = sl.DataSequence(df[:16], 8, seed=0), []
    model, grow = legacy_model(seen), tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: sequence.update(df))
    model.fit(sequence, epochs=2, verbose=0, callbacks=[grow])
    assert seen == planned(df[:16], 0) + planned(df, 1)
    seen.clear()
    model.fit(sequence, epochs=2, workers=2, shuffle=False, verbose=0)
    assert sorted(seen[:48]) == sorted(seen[48:]) == list(range(48)) and seen[:48] != seen[48:]


def test_predict_in_train_mode_is_refused(df):
    with pytest.raises(sl.ConfigError, match='mode="predict"'):
        legacy_model([]).predict(sl.DataSequence(df, 8), verbose=0)
