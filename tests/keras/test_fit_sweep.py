"""Seeded mixes of everything that `fit` can do, checked against the planned order."""

import math
import random
from functools import cache

import pytest
from recording import AfterEachBatch, Recorder, planned

import seqloader as sl

pytestmark = [
    pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning"),
    pytest.mark.filterwarnings("ignore:Your input ran out", "ignore:.*shuffled.*:seqloader.SeqloaderWarning"),
]
BATCH_SIZE = 4


@cache
def model_with(steps_per_execution, job="training"):
    return Recorder(steps_per_execution)


def unbroken_steps(epochs, length, steps_per_epoch, steps_per_execution):
    """The batches that Keras trains in that many epochs. It cuts an epoch short where a pass ends."""
    steps = math.ceil((steps_per_epoch or length) / steps_per_execution) * steps_per_execution
    passes, rest = divmod(epochs, math.ceil(length / steps))
    return passes * length + rest * steps


def check_runs(df, seed):
    rng = random.Random(seed)
    df = df[: rng.choice([8, 12, 18, 24, 29])]
    sequence, model = sl.DataSequence(df, BATCH_SIZE, seed=0), model_with(rng.choice([1, 1, 2, 3]))
    length, with_callback = len(sequence), rng.random() < 0.6
    orders = [planned(df, epoch) for epoch in range(40)]
    batches = [order[start : start + BATCH_SIZE] for order in orders for start in range(0, len(df), BATCH_SIZE)]

    done = 0
    for call in range(rng.randint(1, 3)):
        steps, epochs = rng.choice([None, 1, 2, 3, length]), rng.randint(1, 4)
        initial_epoch = rng.choice([0, 0, 1, 3])
        stop_at, predict_at = rng.choice([None, None, 1, 3]), rng.choice([None, 1, 2])

        def interfere(step, stop_at=stop_at, predict_at=predict_at):
            if step == predict_at:
                model_with(1, "predicting").predict(sequence, steps=1, verbose=0)
            if step == stop_at:
                model.stop_training = True

        callbacks = [AfterEachBatch(interfere)]
        if with_callback:
            callbacks.insert(rng.randint(0, 1), sequence.callback())
        model.forget()
        trained = model.fit_epochs(
            sequence,
            callbacks,
            steps_per_epoch=steps,
            initial_epoch=initial_epoch,
            epochs=initial_epoch + epochs,
            shuffle=rng.random() < 0.7,
            validation_data=rng.choice([None, sequence, sl.DataSequence(df[:8], BATCH_SIZE, "val")]),
            validation_steps=rng.choice([None, 1]),
        )

        if not with_callback:
            done = math.ceil(done / length) * length
        elif call == 0:
            done = unbroken_steps(initial_epoch, length, steps, model.steps_per_execution)
        start, expected, ids = done, [], model.ids()
        while len(expected) < len(ids):
            expected += batches[done]
            done += 1
        assert ids == expected
        assert all(trained), "Keras ran an epoch with no batch"
        if stop_at is None and start % length == 0:
            assert done - start == unbroken_steps(epochs, length, steps, model.steps_per_execution)
        if with_callback or stop_at is None:
            state = sequence.state_dict()
            assert (state["epoch"], state["step"]) == divmod(done, length)


@pytest.mark.parametrize("seed", range(10))
def test_the_model_gets_the_planned_rows(df, seed):
    check_runs(df, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 130))
def test_the_model_gets_the_planned_rows_in_many_more_runs(df, seed):
    check_runs(df, seed)
