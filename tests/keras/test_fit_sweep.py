"""Seeded mixes of everything that `fit` can do, checked against the planned order."""

import math
import random
from contextlib import suppress
from functools import cache, partial

import keras
import pytest
from recording import AfterEachBatch, Recorder, planned

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning", "error:Your input ran out")
BATCH_SIZE = 4


@cache
def model_with(steps_per_execution, job="training"):
    return Recorder(steps_per_execution)


class Wrapper(keras.utils.Sequence):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def step_of(state, length):
    return state["epoch"] * length + state["step"]


def check_runs(df, seed, wraps=False):
    rng = random.Random(seed)
    df, per_execution = df[: rng.choice([8, 12, 18, 24, 29])], rng.choice([1, 1, 2, 3])
    if wraps or keras.backend.backend() == "torch":  # PyTorch has no other.
        per_execution = 1
    sequence, model = sl.DataSequence(df, BATCH_SIZE, seed=0), model_with(per_execution)
    length = len(sequence)

    @cache
    def rows_of(step):
        epoch, index = divmod(step, length)
        return planned(df, epoch)[index * BATCH_SIZE : (index + 1) * BATCH_SIZE]

    def after_rounds(step, rounds, steps):
        if steps:
            return step + rounds * math.ceil(steps / per_execution) * per_execution
        return (step // length + rounds) * length

    done = 0
    for call in range(rng.randint(1, 3)):
        steps, epochs = rng.choice([None, None, 1, 3, len(df) // BATCH_SIZE, length + 2]), rng.randint(1, 3)
        initial_epoch, stop_at, look_at = (
            rng.choice([0, 0, 1, 3]),
            rng.choice([None, None, 1, 3]),
            rng.choice([0, 1, 2]),
        )
        interrupts, states = rng.random() < 0.5, []

        def interfere(step, sequence, stop_at=stop_at, look_at=look_at, interrupts=interrupts, states=states):
            if step == look_at:
                model_with(1, "scoring").evaluate(sequence, steps=1, verbose=0)
                assert len(list(sequence)) == length and sequence[0]
            states.append(step_of(sequence.state_dict(), length))
            if step == stop_at and interrupts:
                raise KeyboardInterrupt
            model.stop_training = step == stop_at

        if call == 0:
            done = after_rounds(0, initial_epoch, steps)
        elif rng.random() < 0.4:  # As in a new process.
            state, sequence = sequence.state_dict(), sl.DataSequence(df, BATCH_SIZE)
            sequence.load_state_dict(state)
        next(iter(sequence)), sequence[0]

        expected, step = [], done
        for _ in range(epochs):
            end = after_rounds(step, 1, steps)
            expected += [*range(step + per_execution, end, per_execution), end]
            step = end
        expected = expected[:stop_at]

        model.forget()
        with suppress(KeyboardInterrupt):
            model.fit(
                Wrapper(sequence) if wraps else sequence,
                callbacks=[AfterEachBatch(partial(interfere, sequence=sequence))],
                steps_per_epoch=steps,
                initial_epoch=initial_epoch,
                epochs=initial_epoch + epochs,
                shuffle=rng.random() < 0.7 and not wraps,
                validation_data=rng.choice([None, sequence, sl.DataSequence(df[:8], BATCH_SIZE, "val")]),
                validation_steps=rng.choice([None, 1]),
                verbose=0,
            )
        assert states == expected
        assert model.ids() == [row for step in range(done, expected[-1]) for row in rows_of(step)]
        done = expected[-1]
        assert step_of(sequence.state_dict(), length) == done


@pytest.mark.parametrize("seed", range(3))
def test_the_model_gets_the_planned_rows(df, seed):
    check_runs(df, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3, 24))
def test_the_model_gets_the_planned_rows_in_more_runs(df, seed):
    check_runs(df, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_model_gets_the_planned_rows_through_a_wrapper(df, seed):
    check_runs(df, seed, wraps=True)
