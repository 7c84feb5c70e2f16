"""What a loop does to the position in the data, and what a look does not."""

import copy
from itertools import islice

import pytest
from painted import epoch_numbers, numbers
from recording import planned

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


@pytest.fixture
def sequence(df):
    return sl.DataSequence(df, 8, seed=0)


def place(sequence):
    state = sequence.state_dict()
    return state["epoch"], state["step"]


@pytest.mark.parametrize("ends_epochs", [False, True])
def test_each_loop_is_the_next_epoch(df, sequence, ends_epochs):
    for epoch in range(3):
        assert epoch_numbers(sequence) == planned(df, epoch)
        assert numbers(sequence[0][0]) == list(sequence.rows(0).Id) == planned(df, epoch)[:8]
        if ends_epochs:
            sequence.on_epoch_end()
        assert place(sequence) == (epoch + 1, 0)


def test_a_loop_that_stops_early_is_followed_by_a_new_epoch(df, sequence):
    assert epoch_numbers(islice(sequence, 2)) == planned(df, 0)[:16]
    assert place(sequence) == (0, 2)
    assert epoch_numbers(batch for _, batch in zip(range(6), sequence, strict=False)) == planned(df, 1)
    assert epoch_numbers(sequence) == planned(df, 2)


@pytest.mark.parametrize("batch_size", [8, 48])
def test_a_look_moves_nothing(df, batch_size):
    sequence = sl.DataSequence(df, batch_size, seed=0)
    for epoch in range(2):
        sequence[0], sequence[-1], sequence.show(), next(iter(sequence))
        assert (sequence.epoch, place(sequence)) == (0, (epoch, 0))
        assert epoch_numbers(sequence) == planned(df, epoch)


def test_a_loop_inside_a_loop_moves_nothing(df, sequence):
    seen = []
    for step, batch in enumerate(sequence, 1):
        next(iter(sequence))
        assert epoch_numbers(sequence) == planned(df, 0)
        assert place(sequence) == (0, step)
        seen += numbers(batch[0])
    assert [seen, epoch_numbers(sequence)] == [planned(df, 0), planned(df, 1)]


@pytest.mark.parametrize("taken", [1, 2])
def test_an_iterator_that_is_held_but_forgotten_does_not_stop_the_epochs(df, sequence, taken):
    held = iter(sequence)
    list(islice(held, taken))
    assert [epoch_numbers(sequence) for _ in range(3)] == [planned(df, epoch) for epoch in range(3)]


def test_a_loop_gives_the_rest_of_a_loaded_state_also_after_a_look(df, sequence):
    sequence.load_state_dict({**sequence.state_dict(), "step": 4})
    next(iter(sequence))
    assert epoch_numbers(copy.copy(sequence)) == epoch_numbers(sequence) == planned(df, 0)[32:]
    assert epoch_numbers(sequence) == planned(df, 1)


def test_outside_train_mode_every_loop_is_whole_and_the_same(df):
    sequence = sl.DataSequence(df, 8, "val")
    list(islice(sequence, 2))
    assert epoch_numbers(sequence) == epoch_numbers(sequence) == list(range(48))


def test_a_state_is_refused_while_tf_data_reads_ahead(sequence):
    next(iter(sequence.to_tf_dataset().shuffle(100)))
    with pytest.raises(sl.ConfigError, match="to_tf_dataset"):
        sequence.state_dict()
    sequence.on_epoch_end()
    assert place(sequence) == (1, 0)
