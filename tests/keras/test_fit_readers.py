"""`fit` beside other readers: wrappers, restarts, second fits, callbacks, and a Keras that behaves otherwise."""

import copy
import threading
import time

import keras
import numpy as np
import pytest
from recording import AfterEachBatch, Recorder, after_each_epoch, planned

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning", "error:Your input ran out")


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

    model.fit(sl.DataSequence(df, 8), verbose=0)  # Building the model may read any batch.
    model.fit(Waiting(df, 8, seed=0, transform=note), verbose=0)
    assert waits == [True]


@pytest.mark.parametrize(
    ("kind", "steps", "epochs"), [(Wrapper, None, 2), (Forwarding, None, 2), (ByParts, 4, 3), (Wrapper, 12, 1)]
)
def test_a_wrapper_gets_whole_new_epochs(df, sequence, model, kind, steps, epochs):
    model.evaluate(sequence, verbose=0)
    model.fit(kind(sequence), steps_per_epoch=steps, epochs=epochs, shuffle=False, verbose=0)
    assert model.ids() == planned(df, 0) + planned(df, 1)


def test_a_wrapper_that_keras_shuffles_has_whole_epochs_and_each_row_once_a_pass(sequence, model):
    epochs = model.fit_epochs(OwnLength(sequence), steps_per_epoch=4, epochs=3)
    assert [len(rows) for rows in epochs] == [32] * 3
    assert np.sort(np.reshape(epochs, (2, 48))).tolist() == [list(range(48))] * 2


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="it has no steps_per_execution")
def test_a_wrapper_runs_on_only_in_whole_executions(df, sequence):
    model = Recorder(2)
    model.fit(Wrapper(sequence), steps_per_epoch=4, epochs=3, shuffle=False, verbose=0)
    assert model.ids() == planned(df, 0) + planned(df, 1)
    with pytest.raises(sl.ConfigError, match="Drop steps_per_epoch"):
        Recorder(4).fit(Wrapper(sequence), steps_per_epoch=4, verbose=0)


def test_a_wrapper_with_workers_gets_new_epochs(df, sequence, model):
    model.fit(Forwarding(sequence, workers=2), epochs=2, verbose=0)
    assert sequence.epoch == 2
    with pytest.raises(sl.ConfigError, match="on_epoch_end"):
        model.fit(Wrapper(sequence, workers=2), verbose=0)
    with pytest.raises(sl.ConfigError, match="Drop steps_per_epoch"):
        model.fit(Forwarding(sequence, workers=2), steps_per_epoch=4, verbose=0)


def test_a_fit_inside_a_callback_leaves_the_outer_pass_whole(df, sequence, model):
    other = Recorder()
    inner = after_each_epoch(lambda epoch: other.fit(sequence, verbose=0))
    model.fit(sequence, steps_per_epoch=3, epochs=2, verbose=0, callbacks=[inner])
    assert model.ids() == planned(df, 0)


def test_a_sampler_sees_what_a_callback_has_just_set(df, model):
    wanted = [0]
    sequence = sl.DataSequence(df, 8, sampler=lambda df, epoch, rng: wanted * 8)
    change = after_each_epoch(lambda epoch: wanted.__setitem__(0, epoch + 1))
    assert model.fit_epochs(sequence, [change], epochs=3, validation_data=sequence) == [[0] * 8, [1] * 8, [2] * 8]


def test_a_subclass_that_shuffles_in_mid_pass_repeats_no_row(df, model):
    class Reshuffling(sl.DataSequence):
        def on_epoch_end(self):
            self.indexes[:] = np.roll(self.indexes, 5)

    model.fit(Reshuffling(df, 8), steps_per_epoch=4, epochs=3, verbose=0)
    assert np.sort(np.reshape(model.ids(), (2, 48))).tolist() == [list(range(48))] * 2


class Zipped(keras.utils.Sequence):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def __len__(self):
        return min(len(self.first), len(self.second))

    def __getitem__(self, index):
        first, second = self.first[index], self.second[index]
        return (first[0] + second[0]) / 2, first[1]


class OwnLength(Forwarding):
    def __len__(self):
        return 6


def resumed_at(df, step):
    sequence = sl.DataSequence(df, 8, seed=0)
    sequence.load_state_dict({**sequence.state_dict(), "step": step})
    return sequence


def interrupt_at(last):
    def action(step):
        if step == last:
            raise KeyboardInterrupt

    return AfterEachBatch(action)


def endless(sequence):
    while True:
        yield from sequence


def by_index(sequence):
    while True:
        yield from (sequence[index] for index in range(len(sequence)))
        sequence.on_epoch_end()


def begun(sequence):
    generator = endless(sequence)
    next(generator)
    return generator


def prefetched(sequence):
    return sequence.to_tf_dataset().prefetch(3)


@pytest.mark.parametrize("kind", [pytest.param(Wrapper, marks=pytest.mark.slow), ByParts])
def test_a_wrapper_that_reads_in_order_has_exact_states(df, sequence, model, kind):
    states = []
    keep = AfterEachBatch(lambda step: states.append(sequence.state_dict()))
    model.fit(kind(sequence), shuffle=False, verbose=0, callbacks=[keep])
    assert [(state["epoch"], state["step"]) for state in states] == [divmod(step, 6) for step in range(1, 7)]
    sequence.load_state_dict(states[1])
    assert model.fit_epochs(kind(sequence), epochs=2, shuffle=False) == [planned(df, 0)[16:], planned(df, 1)]


def test_a_wrapper_of_two_sequences_resumes_both(df, model):
    both = Zipped(resumed_at(df, 2), resumed_at(df, 2))
    assert model.fit_epochs(both, epochs=2, shuffle=False) == [planned(df, 0)[16:], planned(df, 1)]
    both = Zipped(resumed_at(df, 2), resumed_at(df, 2))
    epochs = model.fit_epochs(both, steps_per_epoch=5, epochs=2, shuffle=False)
    assert epochs == [planned(df, 0)[16:] + planned(df, 1)[:8], planned(df, 1)[8:]]
    assert both.first.epoch == both.second.epoch == 2


def test_a_wrapper_follows_initial_epoch(df, sequence, model):
    fresh = Wrapper(copy.copy(sequence))
    epochs = model.fit_epochs(fresh, steps_per_epoch=4, initial_epoch=2, epochs=4, shuffle=False)
    assert epochs == [planned(df, 1)[16:], planned(df, 2)[:32]]
    assert model.fit_epochs(Wrapper(sequence), initial_epoch=2, epochs=3, shuffle=False) == [planned(df, 2)]


def test_what_a_wrapper_cannot_do_exactly_is_refused(df, model):
    sequence = sl.DataSequence(df, 2)
    with pytest.raises(sl.ConfigError, match="which batches a wrapper"):
        model.fit(Forwarding(sequence), verbose=0, callbacks=[AfterEachBatch(lambda step: sequence.state_dict())])
    for wrapper in (OwnLength(resumed_at(df, 2)), Forwarding(resumed_at(df, 2), workers=2)):
        with pytest.raises(sl.ConfigError, match="cannot resume"):
            model.fit(wrapper, verbose=0)


def test_a_wrapper_grows_only_within_the_limit(df, model):
    def grown(max_rows):
        sequence = sl.DataSequence(df[:16], 8)
        callbacks = [after_each_epoch(lambda epoch: sequence.update(df)), sequence.callback(max_rows)]
        return [len(set(rows)) for rows in model.fit_epochs(Forwarding(sequence), callbacks, epochs=2)]

    assert grown(48) == [16, 48]
    with pytest.raises(Exception, match="has grown"):
        grown(None)


def test_ending_the_epoch_in_a_callback_changes_nothing(df, sequence, model):
    end = after_each_epoch(lambda epoch: sequence.on_epoch_end())
    assert model.fit_epochs(sequence, [end], epochs=2) == [planned(df, 0), planned(df, 1)]


@pytest.mark.parametrize("same_sequence", [False, True])
def test_backup_and_restore_goes_on_with_the_data(df, tmp_path, same_sequence):
    model = Recorder()

    def run(sequence, *callbacks):
        model.forget()
        model(sequence[0][0])
        backup = keras.callbacks.BackupAndRestore(tmp_path)
        model.fit(sequence, steps_per_epoch=4, epochs=3, verbose=0, callbacks=[backup, *callbacks])
        return model.ids()

    first, second = sl.DataSequence(df, 8, seed=0), sl.DataSequence(df, 8, seed=0)
    with pytest.raises(KeyboardInterrupt):
        run(first, interrupt_at(7))
    assert run(first if same_sequence else second) == planned(df, 0) + planned(df, 1)


def test_fit_goes_on_after_a_failure_and_an_interrupt(df, model):
    sequence, unfit = resumed_at(df, 1), keras.Sequential([keras.Input((8, 8, 5)), keras.layers.Dense(1)])
    unfit.compile("sgd", "mse")
    with pytest.raises((ValueError, RuntimeError)):
        unfit.fit(sequence, verbose=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(sequence, verbose=0, callbacks=[interrupt_at(2)])
    assert sequence.state_dict()["step"] == 3
    model.forget()
    assert model.fit_epochs(sequence) == [planned(df, 0)[24:]]


def test_a_generator_gets_the_rest_and_then_new_epochs_but_no_state(df, model):
    sequence = resumed_at(df, 2)
    model.fit(endless(sequence), steps_per_epoch=5, epochs=2, shuffle=False, verbose=0)
    assert model.ids() == planned(df, 0)[16:] + planned(df, 1)
    ask = AfterEachBatch(lambda step: sequence.state_dict())
    with pytest.raises(sl.ConfigError, match="a state cannot tell"):
        model.fit(endless(sequence), steps_per_epoch=2, shuffle=False, verbose=0, callbacks=[ask])


@pytest.mark.parametrize(("convert", "steps"), [(endless, 6), (by_index, 6), (begun, 6), (prefetched, None)])
def test_a_generator_or_dataset_follows_initial_epoch(df, sequence, model, convert, steps):
    model.fit(convert(sequence), steps_per_epoch=steps, initial_epoch=2, epochs=4, shuffle=False, verbose=0)
    assert model.ids() == planned(df, 2) + planned(df, 3)


@pytest.mark.parametrize(("convert", "steps"), [pytest.param(endless, 6, marks=pytest.mark.slow), (prefetched, None)])
def test_a_generator_or_dataset_follows_a_backup_or_is_refused(df, sequence, tmp_path, convert, steps):
    def run(sequence, *callbacks, steps=steps):
        model = Recorder()
        model(sequence[0][0])
        callbacks = [keras.callbacks.BackupAndRestore(tmp_path), *callbacks]
        model.fit(convert(sequence), steps_per_epoch=steps, epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
        return model.ids()

    fresh = copy.copy(sequence)
    with pytest.raises(KeyboardInterrupt):
        run(sequence, interrupt_at(9))
    for unknown, other_steps in [(sequence, steps), (copy.copy(fresh), 3)]:
        with pytest.raises(Exception, match=r"before the backup in .*set_epoch"):
            run(unknown, steps=other_steps)
    assert run(fresh) == planned(df, 0) + planned(df, 1) + planned(df, 2)


@pytest.mark.parametrize("convert", [endless, lambda sequence: sequence.to_tf_dataset().repeat()])
def test_initial_epoch_needs_set_epoch_where_an_epoch_is_no_pass(df, sequence, model, convert):
    keywords = {"steps_per_epoch": 3, "initial_epoch": 2, "epochs": 4, "shuffle": False, "verbose": 0}
    with pytest.raises(Exception, match="before initial_epoch=2"):
        Recorder().fit(convert(sequence), **keywords)
    sequence.set_epoch(1)
    model.fit(convert(sequence), **keywords)
    assert model.ids() == planned(df, 1)


def test_a_dataset_has_states_between_epochs_and_refuses_to_shorten_them(df, sequence, model):
    states = []
    keep = after_each_epoch(lambda epoch: states.append(sequence.state_dict()))
    epochs = model.fit_epochs(sequence.to_tf_dataset(), [keep], epochs=2, shuffle=False)
    assert epochs == [planned(df, state["epoch"] - 1) for state in states] and epochs[0] != epochs[1]
    with pytest.raises(Exception, match="rest of a resumed epoch"):
        Recorder().fit(resumed_at(df, 2).to_tf_dataset(), epochs=2, shuffle=False, verbose=0)


def test_a_subclass_ends_each_pass_once(df, model):
    ended = []

    class Noting(sl.DataSequence):
        def on_epoch_end(self):
            ended.append(self.epoch)
            super().on_epoch_end()

    sequence = Noting(df, 8)
    model.fit(sequence, steps_per_epoch=4, epochs=3, validation_data=sequence, verbose=0)
    assert ended == [0, 1]


def test_only_a_limit_that_is_passed_counts_also_alone_or_as_a_copy(sequence, model):
    limit = sequence.callback(max_rows=80)
    assert model.fit(sequence, verbose=0).params["steps"] == 6
    assert model.fit(sequence, verbose=0, callbacks=copy.deepcopy(limit)).params["steps"] == 10
    model.fit(sequence, steps_per_epoch=5, verbose=0, callbacks=limit)
    assert (sequence.epoch, sequence.state_dict()["step"]) == (2, 5)


def test_a_callback_that_is_passed_alone_gets_the_state_of_its_own_step(sequence, model):
    steps = []

    def note(step):
        time.sleep(0.02)  # In the background, training would go on meanwhile.
        steps.append(sequence.state_dict()["step"])

    model.fit(sequence, verbose=0, callbacks=AfterEachBatch(note))
    assert steps == [1, 2, 3, 4, 5, 0]


def test_the_users_own_callback_list_is_left_as_it_was(sequence, model):
    callbacks = keras.callbacks.CallbackList([], add_history=True, model=model)
    before = list(callbacks.callbacks)
    model.fit(sequence, steps_per_epoch=2, verbose=0, callbacks=callbacks)
    assert (callbacks.callbacks, sequence.state_dict()["step"]) == (before, 2)


def test_a_keras_that_is_not_recognised_gets_new_epochs_but_no_state_in_mid_epoch(df, sequence, model, monkeypatch):
    monkeypatch.setattr("seqloader.keras.fit.Fit._join", lambda self, variables: None)
    assert model.fit_epochs(sequence, epochs=2, shuffle=False) == [planned(df, 0), planned(df, 1)]
    with pytest.raises(sl.ConfigError, match="between epochs"):
        model.fit(sequence, verbose=0, callbacks=[AfterEachBatch(lambda step: sequence.state_dict())])
