import re
from collections import Counter

import numpy as np
import pytest
from painted import epoch_numbers

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


def two_epochs(sequence):
    first = epoch_numbers(sequence)
    sequence.on_epoch_end()
    second = epoch_numbers(sequence)
    assert first != second
    return np.array(first), np.array(second)


def uneven(df):
    """12, 12, 7 and 2 rows of the classes 0 to 3. A row's class is its number modulo 4."""
    return df[(df.Id % 4 < 2) | ((df.Id % 4 == 2) & (df.Id < 28)) | (df.Id < 8)]


def test_class_runs(make_sequence, df):
    for order in two_epochs(make_sequence(df, 8, sampler=sl.ClassRuns("Class", 3), seed=0)):
        classes = order.reshape(-1, 3) % 4
        assert (classes == classes[:, :1]).all()
        assert sorted(order) == list(range(48))


@pytest.mark.parametrize(
    ("remainder", "message", "runs", "distinct"),
    [("repeat", "12 rows are repeated", 9, 33), ("drop", "8 rows are left out", 5, 25)],
)
def test_class_runs_that_do_not_divide_say_so_once(df, remainder, message, runs, distinct):
    with pytest.warns(sl.SeqloaderWarning, match=message) as caught:
        orders = two_epochs(sl.DataSequence(uneven(df), sampler=sl.ClassRuns("Class", 5, remainder=remainder)))
    assert len(caught) == 1
    for order in orders:
        classes = order.reshape(runs, 5) % 4
        assert (classes == classes[:, :1]).all()
        assert len(set(order)) == distinct


def test_balanced(make_sequence, df):
    for order in two_epochs(make_sequence(uneven(df), 8, sampler=sl.Balanced("Class"), seed=0)):
        assert set(order) == set(uneven(df).Id)
        assert (np.sort(order.reshape(12, 4) % 4) == range(4)).all()
    order = epoch_numbers(make_sequence(uneven(df), sampler=sl.Balanced("Class", rows_per_class=2)))
    assert Counter(number % 4 for number in set(order)) == dict.fromkeys(range(4), 2)


def test_episodes(make_sequence, df):
    sampler = sl.Episodes("Class", ways=3, shots=3, queries=1, uniform=False, group=None)
    for order in two_epochs(make_sequence(df, 12, sampler=sampler, seed=0)):
        assert sorted(order) == list(range(48))
        for episode in order.reshape(4, 12) % 4:
            support, queries = episode[:9].reshape(3, 3), episode[9:]
            assert (support == queries[:, None]).all()
            assert len(set(queries)) == 3


def test_episodes_refuse_small_classes_with_a_line_that_leaves_them_out(df):
    sampler = sl.Episodes("Class", 2, 2, 1, group=None)
    with pytest.raises(sl.ConfigError, match="'class3' have fewer than 3 rows") as caught:
        sl.DataSequence(uneven(df), 6, sampler=sampler)
    rest = eval(re.search(r"with (df.*\)), or", str(caught.value))[1], {"df": uneven(df)})
    assert {number % 4 for number in epoch_numbers(sl.DataSequence(rest, 6, sampler=sampler, seed=0))} == {0, 1, 2}
    with pytest.raises(sl.ConfigError, match="needs 5 classes, but the manifest has 4"):
        sl.DataSequence(df, 15, sampler=sl.Episodes("Class", 5, 2, 1))


def test_a_set_number_of_episodes(df):
    order = np.array(epoch_numbers(sl.DataSequence(df, sampler=sl.Episodes("Class", 2, 2, 2, episodes=20))))
    assert [len(set(episode)) for episode in order.reshape(-1, 8)] == [8] * 20


def test_any_function_and_in_order(make_sequence, df):
    def curriculum(df, epoch, rng):
        return rng.permutation(np.flatnonzero(df.Id < 10 * (epoch + 1))).tolist()

    first, second = two_epochs(make_sequence(df, 8, sampler=curriculum))
    assert (sorted(first), sorted(second)) == (list(range(10)), list(range(20)))
    assert epoch_numbers(make_sequence(df, sampler=sl.InOrder())) == list(range(48))


def test_a_row_without_a_class_is_named(df):
    df.loc[5, "Class"] = None
    with pytest.raises(sl.ManifestError, match="Row 5, column 'Class'"):
        sl.DataSequence(df, sampler=sl.Balanced("Class"))


def test_every_class_has_the_same_chance_in_episodes(df):
    df = df.assign(Class=["large"] * 32 + list("abcd") * 4, Name=[*np.arange(32) // 8, *np.arange(16) // 8])
    order = sl.Episodes("Class", 2, 1, 2, episodes=500)(df, 0, np.random.default_rng(0)).reshape(500, 6)
    classes = df.Class.to_numpy()[order]
    assert all(len(set(episode)) == 6 for episode in order)
    assert (classes[:, 0] != classes[:, 1]).all()
    assert (classes[:, :2].repeat(2, axis=1) == classes[:, 2:]).all()
    assert all(160 < count < 240 for count in np.unique(classes[:, :2], return_counts=True)[1])


def test_a_new_keyword_shows_in_a_repr_only_when_it_is_used():
    assert repr(sl.Episodes("Class", 2, 1)) == "Episodes(column='Class', ways=2, shots=1, queries=0, episodes=None)"
    assert repr(sl.Episodes("Class", 2, 1, uniform=False)).endswith("episodes=None, uniform=False)")
