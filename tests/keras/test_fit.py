"""Which rows reach the model under Keras's own `fit`. `test_back_ends.py` runs this folder on JAX and PyTorch."""

import json
import os

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from painted import numbers, painted_manifest
from recording import AfterEachBatch, Recorder, after_each_epoch, planned

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning", "error:Your input ran out")

ALL = list(range(48))


def test_every_row_once_a_pass_over_two_fits_whatever_keras_is_told_of_workers(df):
    keywords = {"workers": 2, "use_multiprocessing": True, "max_queue_size": 2}
    sequence, model = sl.DataSequence(df, 5, inputs=(sl.Image("Model"), sl.Noise(2)), seed=0, **keywords), Recorder()
    epochs = model.fit_epochs(sequence, epochs=2) + model.fit_epochs(sequence, epochs=2)
    assert [sorted(epoch) for epoch in epochs] == [ALL] * 4
    assert len(set(map(tuple, epochs))) == sequence.epoch == 4
    assert len(set(model.facts()[:, 1])) == 4 * 48


@pytest.mark.slow
def test_fit_follows_the_planned_epochs_on_every_source(make_sequence, df, model):
    sequence, validation = make_sequence(df, 8, seed=0), make_sequence(df, 8, "val")
    sequence.set_epoch(3)
    epochs = model.fit_epochs(sequence, epochs=2, validation_data=validation)
    assert epochs == [planned(df, 3), planned(df, 4)]


@pytest.mark.slow
def test_scoring_the_training_sequence_does_not_disturb_it(df, model):
    sequence = sl.DataSequence(df, 8, seed=0)
    look = after_each_epoch(lambda epoch: (sequence[0], list(sequence)))
    epochs = model.fit_epochs(sequence, epochs=3, validation_data=sequence, callbacks=[look])
    assert epochs == [planned(df, epoch) for epoch in range(3)]


def test_predict_and_evaluate_keep_manifest_order(df):
    model, sequence = Recorder(), sl.DataSequence(df, 5, "val", workers=2)
    assert numbers(model.predict(sequence, verbose=0)) == ALL
    expected = np.mean([((255 - 2 * number) / 255) ** 2 for number in ALL])
    assert model.evaluate(sequence, verbose=0) == pytest.approx(expected, rel=1e-4)


def test_subclasses_change_what_fit_sees(df, model):
    class Shifted(sl.DataSequence):
        def get_batch_Models(self, index):
            return super().get_batch_Models(index) + np.float32(100 / 255)

    class HandWritten(sl.DataSequence):
        def __getitem__(self, index):
            rows = self.indexes[index * self.bsz : (index + 1) * self.bsz]
            renders = np.stack([sl.load_image(self.Model_list[row]) for row in rows])
            return renders, renders[..., :1]

    assert sorted(model.fit_epochs(Shifted(df, 8))[0]) == list(range(100, 148))
    epochs = model.fit_epochs(HandWritten(df, 8, seed=0), epochs=2)
    assert epochs == [planned(df, 0), planned(df, 1)]


@pytest.mark.parametrize("in_place", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_subclass_that_shuffles_for_itself_still_gets_fresh_noise(df, in_place):
    class Rolling(sl.DataSequence):
        def on_epoch_end(self):
            if in_place:
                self.indexes[:] = np.roll(self.indexes, 1)
            else:
                self.indexes = np.roll(self.indexes, 1)

    model = Recorder()
    first, second, third = model.fit_epochs(Rolling(df, 8, inputs=(sl.Image("Model"), sl.Noise(1))), epochs=3)
    assert first[:-2] == second[1:-1] == third[2:]
    assert len(set(model.facts()[:, 1])) == 3 * 48


@pytest.mark.slow
def test_looking_at_batches_in_a_callback_does_not_count_as_training(df, model):
    sequence, states = sl.DataSequence(df, 8), []
    look = after_each_epoch(lambda epoch: (sequence[0], list(sequence), states.append(sequence.state_dict())))
    model.fit(sequence, epochs=2, verbose=0, callbacks=[look])
    assert [(state["epoch"], state["step"]) for state in states] == [(1, 0), (2, 0)]


def test_indexes_set_before_fit_are_the_first_epoch(df, model):
    sequence = sl.DataSequence(df, 8)
    model.fit(sequence, steps_per_epoch=2, verbose=0)
    sequence.indexes = ALL[::-1]
    assert model.fit_epochs(sequence) == [ALL[::-1]]


def test_a_default_fit_keeps_an_order_that_spans_batches(df, model):
    sampler = sl.ClassRuns("Class", 3)
    epochs = model.fit_epochs(sl.DataSequence(df, 8, seed=0, sampler=sampler), epochs=2)
    assert epochs == [planned(df, epoch, sampler=sampler) for epoch in range(2)]


@pytest.mark.parametrize("make_sequence", ["disk cache", "shards"], indirect=True)
def test_data_that_grows_and_shrinks_within_one_fit(make_sequence, df, model):
    stages = [df[:16], df[16:], df[:8], df[20:44]]
    sequence = make_sequence(df, 8)
    sequence.update(stages[0])
    change = after_each_epoch(lambda epoch: sequence.update(stages[(epoch + 1) % 4]))
    epochs = model.fit_epochs(sequence, epochs=4, callbacks=[change, sequence.callback(max_rows=32)])
    assert [sorted(epoch) for epoch in epochs] == [list(stage.Id) for stage in stages]


def test_a_subclass_with_its_own_hook_and_length_resumes_and_then_has_whole_epochs(df, model):
    class Shorter(sl.DataSequence):
        def __len__(self):
            return super().__len__() - 1

        def on_epoch_begin(self):
            pass

    sequence = Shorter(df, 8, seed=0)
    sequence.load_state_dict({**sequence.state_dict(), "step": 3})
    assert model.fit_epochs(sequence, epochs=2) == [planned(df, 0)[24:40], planned(df, 1)[:40]]


def test_growth_that_keras_would_cut_off_is_an_error(df):
    sequence = sl.DataSequence(df[:16], 8)
    with pytest.raises(sl.ConfigError, match=r"callback\(max_rows=48\)"):
        Recorder().fit(sequence, epochs=2, verbose=0, callbacks=[after_each_epoch(lambda _: sequence.update(df))])


@pytest.mark.slow
def test_class_incremental_learning_with_a_growing_output_layer(df):
    keras.utils.set_random_seed(0)
    df["Class"] = [f"shade {number // 12}" for number in df.Id]
    label = sl.Label("Class", classes=sl.class_names(df))
    sequence = sl.DataSequence(df[:24], 8, inputs=sl.Image("Model", value_range=(-3, 30)), targets=label)
    trunk = keras.Sequential([keras.Input((8, 8, 3)), layers.GlobalAveragePooling2D(), layers.Dense(16, "tanh")])
    for classes in (2, 4):
        sequence.update(df[: classes * 12])
        model = keras.Sequential([trunk, layers.Dense(classes, "softmax")])
        model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.fit(sequence, epochs=15, verbose=0)
        assert {int(id_) for _, ids in sequence for id_ in ids} == set(range(classes))
        assert model.evaluate(sequence, verbose=0)[1] > 0.8


@pytest.mark.parametrize("steps_per_epoch", [pytest.param(None, marks=pytest.mark.slow), 9])
def test_the_state_after_each_step_resumes_exactly(df, steps_per_epoch):
    def new_sequence(seed):
        return sl.DataSequence(df, 8, inputs=(sl.Image("Model"), sl.Noise(2)), seed=seed)

    sequence, model, states = new_sequence(4), Recorder(), []
    callbacks = [AfterEachBatch(lambda step: states.append(json.dumps(sequence.state_dict())))]
    model.fit(
        sequence,
        epochs=2 if steps_per_epoch else 3,
        steps_per_epoch=steps_per_epoch,
        verbose=0,
        callbacks=callbacks,
    )
    states = [json.loads(state) for state in states]
    assert [(state["epoch"], state["step"]) for state in states] == [divmod(step, 6) for step in range(1, 19)]
    facts = model.facts()
    for step in (11, 6):
        resumed = new_sequence(None)
        model.forget()
        resumed.load_state_dict(states[step - 1])
        model.fit(resumed, initial_epoch=resumed.epoch, epochs=3, verbose=0)
        np.testing.assert_array_equal(model.facts(), facts[8 * step :])


def test_dict_keys_reach_their_own_inputs_and_outputs(df):
    df["Double"] = df.Id * 2.0
    inputs = {"zebra": keras.Input((), name="zebra"), "ant": keras.Input((), name="ant")}
    gain = layers.Dense(1, use_bias=False, kernel_initializer="ones")
    outputs = {name: gain(layers.Reshape((1,))(inputs[key])) for name, key in (("z", "zebra"), ("a", "ant"))}
    model = keras.Model(inputs, outputs)
    model.compile("sgd", {"z": "mse", "a": "mse"})
    sequence = sl.DataSequence(
        df,
        8,
        "val",
        inputs={"zebra": sl.Values("Id", dtype="float32"), "ant": sl.Values("Double")},
        targets={"z": sl.Values("Id", shape=1, name="z"), "a": sl.Values("Double", shape=1, name="a")},
    )
    assert model.fit(sequence, verbose=0).history["loss"] == [0]
    predictions = model.predict(sequence, verbose=0)
    assert (predictions["z"].ravel().tolist(), predictions["a"].ravel().tolist()) == (ALL, list(df.Double))


def test_class_weights_and_sample_weights_reach_the_loss(df):
    df["Odd"] = df.Id % 2
    df["Weight"] = df.Odd * 3.0
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Flatten(), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    by_class = model.fit(sl.DataSequence(df, 8, targets=sl.Label("Odd")), class_weight={0: 1, 1: 5}, verbose=0)
    by_row = model.fit(sl.DataSequence(df, 8, targets=sl.Label("Odd"), weights=sl.Values("Weight")), verbose=0)
    assert by_class.history["loss"] + by_row.history["loss"] == pytest.approx([2.5, 1.5])


def test_weights_for_each_pixel_reach_the_loss(df):
    weights = sl.Image("Model", "grayscale", name="weights")
    loss = Recorder().evaluate(sl.DataSequence(df, 8, "val", weights=weights), verbose=0)
    assert loss == pytest.approx(np.mean([n / 255 * ((255 - 2 * n) / 255) ** 2 for n in ALL]), rel=1e-4)


def test_a_bad_file_reaches_the_user_and_is_not_replaced_in_evaluate(tmp_path):
    df = painted_manifest(tmp_path, 24)
    os.remove(df.Model[20])
    with pytest.raises(Exception, match=r"Row 20, column 'Model': .*part20\.png does not exist"):
        Recorder().fit(sl.DataSequence(df, 4, sampler=sl.InOrder()), verbose=0)
    sequence = sl.DataSequence(df, 4, sampler=sl.InOrder(), on_error="replace")
    with pytest.warns(sl.SeqloaderWarning, match="takes its place"):
        assert len(Recorder().fit_epochs(sequence)[0]) == 24
    with pytest.raises(Exception, match=r"Row 20.*would misalign"):
        Recorder().evaluate(sequence, verbose=0)
    assert len(list(sequence)) == 6


def test_native_sizes_whose_first_batches_are_alike(tmp_path):
    sizes = [(8, 8)] * 4 + [(12, 8), (8, 16)]
    df = pd.concat([painted_manifest(tmp_path, 1, size=size, first=row) for row, size in enumerate(sizes)])
    model = keras.Sequential([keras.Input((None, None, 3)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    train = sl.DataSequence(df, 1, size="native", pad_to_multiple=4, sampler=sl.InOrder())
    history = model.fit(train, validation_data=sl.DataSequence(df, 1, "val", size="native"), verbose=0).history
    expected = np.mean([((255 - row) / 255) ** 2 for row in range(6)])
    assert history["loss"] + history["val_loss"] == pytest.approx([expected] * 2, rel=1e-4)
    assert len(model.fit(train, steps_per_epoch=1, epochs=6, verbose=0).history["loss"]) == 6


def test_patches_views_and_a_batch_transform_reach_the_model(df):
    patches = sl.DataSequence(df, 16, patches=sl.Patches(4, per_image=3))
    assert sorted(Recorder().fit_epochs(patches)[0]) == sorted(ALL * 3)

    def second_view(batch, rng):
        return tuple(array[:, 1] for array in batch)

    views = sl.DataSequence(df, 16, sampler=sl.InOrder(), views=sl.Views(2, group="Class"), batch_transform=second_view)
    seen = np.array(Recorder().fit_epochs(views)[0])
    assert (seen != ALL).all() and (seen % 4 == np.array(ALL) % 4).all()


@pytest.mark.parametrize(("steps", "epochs"), [(48 // 5, 2), (25, 1)])
def test_every_epoch_has_its_steps_and_passes_run_on(df, model, steps, epochs):
    counter = AfterEachBatch(lambda step: None)
    model.fit(sl.DataSequence(df, 5, seed=0), steps_per_epoch=steps, epochs=epochs, verbose=0, callbacks=[counter])
    passes, rest = divmod(steps * epochs, 10)
    assert counter.steps == steps * epochs
    assert model.ids() == [row for epoch in range(6) for row in planned(df, epoch)][: 48 * passes + 5 * rest]


def test_predict_in_train_mode_is_refused(df):
    sequence, model = sl.DataSequence(df, 5), Recorder()
    for data in (sequence, (batch for batch in sequence)):
        with pytest.raises(sl.ConfigError, match='mode="predict"'):
            model.predict(data, verbose=0)
    with pytest.raises(Exception, match='mode="predict"'):  # tf.data wraps the error.
        model.predict(sequence.to_tf_dataset().prefetch(1), verbose=0)


def test_outside_train_mode_fit_shuffles_the_batches_and_refuses_a_state_in_mid_epoch(df, model):
    sequence = sl.DataSequence(df, 2, "val")
    first, second = model.fit_epochs(sequence, epochs=2)
    assert sorted(first) == sorted(second) == ALL != first != second
    with pytest.raises(sl.ConfigError, match='mode="train"'):
        model.fit(sequence, verbose=0, callbacks=[AfterEachBatch(lambda step: sequence.state_dict())])
