"""`fit` beside other readers: wrappers, restarts, second fits, callbacks, and a Keras that behaves otherwise."""

import copy
import threading

import keras
import numpy as np
import pytest
from recording import AfterEachBatch, Recorder, after_each_epoch, planned

import seqloader as sl

pytestmark = [
    pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning"),
    pytest.mark.filterwarnings("ignore:Your input ran out"),
]


class Wrapper(keras.utils.Sequence):
    def __init__(self, inner, **keywords):
        super().__init__(**keywords)
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


class Forwarding(Wrapper):
    def on_epoch_end(self):
        self.inner.on_epoch_end()


class ByParts(Forwarding):
    def __getitem__(self, index):
        return self.inner.get_batch_Models(index), self.inner.get_batch_Wireframes(index)


@pytest.fixture(scope="module")
def compiled():
    return Recorder()


@pytest.fixture
def model(compiled):
    compiled.forget()
    return compiled


@pytest.fixture
def sequence(df):
    return sl.DataSequence(df, 8, seed=0)


def test_a_default_fit_loads_ahead(df, model):
    last_row, loaded, waits = planned(df, 0)[-1], threading.Event(), []

    def note(sample, rng):
        if sample["Model"][0, 0, 0] == last_row:
            loaded.set()
        return sample

    class Waiting(sl.DataSequence):
        def __getitem__(self, index):
            if index == 5:
                waits.append(loaded.wait(30))
            return super().__getitem__(index)

    model.fit(Waiting(df, 8, seed=0, transform=note), verbose=0)
    assert waits == [True]


@pytest.mark.parametrize("kind", [Forwarding, ByParts])
@pytest.mark.parametrize(("steps", "epochs"), [(None, 2), (4, 4)])
def test_a_wrapper_gets_whole_new_epochs(df, sequence, model, kind, steps, epochs):
    model.evaluate(sequence, verbose=0)
    model.fit(kind(sequence), steps_per_epoch=steps, epochs=epochs, shuffle=False, verbose=0)
    assert model.ids() == planned(df, 0) + planned(df, 1)


def test_a_wrapper_with_workers_gets_new_epochs(df, sequence, model):
    model.fit(Forwarding(sequence, workers=2), epochs=2, verbose=0)
    assert sequence.epoch == 2
    with pytest.warns(sl.SeqloaderWarning, match="steps_per_epoch"):
        model.fit(Forwarding(sequence, workers=2), steps_per_epoch=2, verbose=0)


def test_a_wrapper_resumes(df, sequence, model):
    states = []
    callbacks = [sequence.callback(), AfterEachBatch(lambda step: states.append(sequence.state_dict()))]
    model.fit(Forwarding(sequence), shuffle=False, verbose=0, callbacks=callbacks)
    sequence.load_state_dict(states[1])
    assert model.fit_epochs(Forwarding(sequence), epochs=2, shuffle=False) == [planned(df, 0)[16:], planned(df, 1)]


def test_a_wrapper_that_never_ends_an_epoch_is_told(sequence, model):
    with pytest.warns(sl.SeqloaderWarning, match="on_epoch_end"):
        model.fit(Wrapper(sequence), epochs=2, verbose=0)


def test_a_fit_inside_a_callback_leaves_the_outer_pass_whole(df, sequence, model):
    inner = after_each_epoch(lambda epoch: Recorder().fit(sequence, verbose=0, callbacks=[sequence.callback()]))
    model.fit(sequence, steps_per_epoch=3, epochs=2, verbose=0, callbacks=[sequence.callback(), inner])
    assert model.ids() == planned(df, 0)


def test_backup_and_restore_goes_on_with_the_data(df, tmp_path):
    def crash(epoch, logs):
        if epoch == 2:
            raise InterruptedError

    def run(*callbacks):
        sequence, model = sl.DataSequence(df, 8, seed=0), Recorder()
        model(sequence[0][0])
        backup = keras.callbacks.BackupAndRestore(tmp_path)
        model.fit(sequence, steps_per_epoch=2, epochs=6, verbose=0, callbacks=[sequence.callback(), backup, *callbacks])
        return model.ids()

    with pytest.raises(InterruptedError):
        run(keras.callbacks.LambdaCallback(on_epoch_begin=crash))
    assert run() == planned(df, 0) + planned(df, 1)


def test_a_sampler_sees_what_a_callback_has_just_set(df, model):
    wanted = [0]
    sequence = sl.DataSequence(df, 8, sampler=lambda df, epoch, rng: wanted * 8)
    change = after_each_epoch(lambda epoch: wanted.__setitem__(0, epoch + 1))
    assert model.fit_epochs(sequence, [change], epochs=3, validation_data=sequence) == [[0] * 8, [1] * 8, [2] * 8]


def test_a_subclass_that_shuffles_in_mid_pass_repeats_no_row(df, model):
    class Reshuffling(sl.DataSequence):
        def on_epoch_end(self):
            self.indexes[:] = np.roll(self.indexes, 5)

    model.fit(Reshuffling(df, 2), steps_per_epoch=8, epochs=6, verbose=0)
    assert np.sort(np.reshape(model.ids(), (2, 48))).tolist() == [list(range(48))] * 2


def test_only_a_callback_that_is_passed_counts_and_so_does_its_copy(sequence, model):
    sequence.callback(max_rows=100)
    steps = []
    keep = AfterEachBatch(lambda step: steps.append(sequence.state_dict()["step"]))
    history = model.fit(sequence, verbose=0, callbacks=[copy.deepcopy(sequence.callback()), keep])
    assert (history.params["steps"], steps) == (6, [1, 2, 3, 4, 5, 0])


def test_a_keras_without_the_opening_call_gets_a_warning_and_new_epochs(df, sequence, model, monkeypatch):
    monkeypatch.setattr("keras.src.trainers.epoch_iterator.EpochIterator.reset", lambda self: None)
    model.fit(*sequence[0], verbose=0)  # Builds the model.
    with pytest.warns(sl.SeqloaderWarning, match="does not recognise"):
        first, second = model.fit_epochs(sequence, epochs=2)
    assert (sorted(first), second) == (list(range(48)), planned(df, 1))
