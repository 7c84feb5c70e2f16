from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from painted import epoch_numbers

import seqloader as sl


def ranks(rows, world_size, batch_size, mode="train", **keywords):
    df = pd.DataFrame({"Id": range(rows), "Class": np.arange(rows) % 4})
    keywords = {"inputs": sl.Values("Id"), "targets": sl.Noise(1), "seed": 0, **keywords}
    return [sl.DataSequence(df, batch_size, mode, shard=(rank, world_size), **keywords) for rank in range(world_size)]


def ids(sequence, steps=None):
    return [int(number) for batch, _ in islice(sequence, steps) for number in batch]


def test_ranks_on_every_source(make_sequence, df):
    shares = [epoch_numbers(make_sequence(df, 5, shard=(rank, 3), seed=0)) for rank in range(3)]
    assert np.sort(shares, axis=None).tolist() == list(range(48))


@pytest.mark.parametrize("sampler", [sl.Shuffle(), sl.InOrder()])
def test_training_ranks_take_equal_steps_and_leave_other_rows_over_each_epoch(sampler):
    sequences, left_over = ranks(50, 3, 4, sampler=sampler), set()
    for _ in range(5):
        shares = [ids(sequence) for sequence in sequences]
        assert np.unique(shares).shape == (48,)
        left_over.add(frozenset(range(50)) - frozenset(np.ravel(shares)))
        for sequence in sequences:
            sequence.on_epoch_end()
    assert len(left_over) == 5


@pytest.mark.parametrize("rows", [2, 50])
def test_evaluation_counts_every_row_once(rows):
    assert sorted(number for rank in ranks(rows, 3, 4, "val", seed=None) for number in ids(rank)) == list(range(rows))


def test_class_runs_and_episodes_stay_whole():
    for sequence in ranks(60, 3, 4, sampler=sl.ClassRuns("Class", 5)):
        assert np.ptp(np.reshape(ids(sequence), (4, 5)) % 4, axis=1).max() == 0
    for sequence in ranks(56, 3, 4, sampler=sl.Episodes("Class", 2, 1, 1)):
        episodes = np.reshape(ids(sequence), (4, 2, 2)) % 4
        assert (episodes[:, 0] == episodes[:, 1]).all()


def test_a_samples_noise_does_not_depend_on_the_world_size():
    def noise(world_size):
        batches = [batch for rank in ranks(24, world_size, 5) for batch in rank]
        return {int(number): float(value[0]) for batch in batches for number, value in zip(*batch, strict=True)}

    assert noise(1) == noise(3)
    assert len(set(noise(3).values())) == 24


@pytest.mark.parametrize(("keywords", "message"), [({"seed": None}, "needs a seed"), ({"rows": 2}, "gives no batch")])
def test_ranks_that_cannot_work_are_refused(keywords, message):
    with pytest.raises(sl.ConfigError, match=message):
        ranks(**{"rows": 9, "world_size": 3, "batch_size": 2, **keywords})


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(rows=st.integers(60, 90), worlds=st.lists(st.integers(1, 4), min_size=2, max_size=4), steps=st.integers(1, 2))
def test_resuming_at_other_world_sizes_repeats_and_loses_no_row(rows, worlds, steps):
    seen, state = [], None
    for number, world_size in enumerate(worlds):
        sequences = ranks(rows, world_size, 6 // world_size + 1)
        for sequence in sequences if state else ():
            sequence.load_state_dict(state)
        assert len(set(map(len, sequences))) == 1
        loops = [iter(sequence) for sequence in sequences]  # Held, since one that is dropped may be only a look.
        for loop in loops:
            seen += ids(loop, None if number == len(worlds) - 1 else steps)
        state = sequences[-1].state_dict()
    assert len(seen) == len(set(seen)) == (rows if len(set(worlds)) > 1 else rows - rows % worlds[0])


def test_rows_that_cannot_be_dealt_after_a_resume_are_counted():
    before = ranks(8, 2, 3)[0]
    batches = iter(before)
    next(batches)
    with pytest.warns(sl.SeqloaderWarning, match="2 rows are left out"):
        ranks(8, 3, 1)[0].load_state_dict(before.state_dict())


def test_episodes_stay_whole_across_a_change_of_world_size():
    sampler = sl.Episodes("Class", 2, 1, 1, uniform=False, group=None)
    before, after = ranks(64, 2, 4, sampler=sampler), ranks(64, 3, 4, sampler=sampler)
    seen = [number for sequence in before for number in ids(sequence, 2)]
    for sequence in after:
        sequence.load_state_dict(before[0].state_dict())
        rest = ids(sequence)
        assert np.ptp(np.reshape(rest, (4, 2, 2)) % 4, axis=1).max() == 0
        seen += rest
    assert sorted(seen) == list(range(64))
