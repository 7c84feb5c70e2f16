"""`Shuffle(rows=)`, `Weighted` and `Episodes(group=)`."""

import json
import re

import keras
import numpy as np
import pandas as pd
import pytest
from painted import epoch_numbers
from recording import Recorder

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


def epochs(sequence, count):
    orders = []
    for _ in range(count):
        orders.append(list(sequence.indexes))
        sequence.on_epoch_end()
    return orders


def table(**columns):
    return pd.DataFrame(columns).assign(Value=0.0)


def plain(df, sampler, batch_size=4, **options):
    options = {"inputs": sl.Values("Value"), "targets": None, "seed": 0, **options}
    return sl.DataSequence(df, batch_size, sampler=sampler, **options)


@pytest.mark.parametrize("rows", [8, 20, 50])
def test_passes_run_on_across_epochs(rows):
    df = table(Id=range(20))
    orders = epochs(plain(df, sl.Shuffle(rows=rows)), 10)
    passes = np.reshape(orders, (-1, 20))
    assert (np.sort(passes) == np.arange(20)).all() and len(np.unique(passes, axis=0)) == len(passes)
    assert epochs(plain(df, sl.Shuffle(rows=rows), seed=1), 10) != orders
    assert epochs(plain(df, lambda *arguments: sl.Shuffle(rows=rows)(*arguments)), 10) == orders
    for rank in range(2):
        sequence = plain(df, sl.Shuffle(rows=rows), shard=(rank, 2))
        sequence.set_epoch(7)
        assert list(sequence.indexes) == orders[7][rank::2]


def test_an_update_starts_a_pass_that_a_state_keeps():
    old, new = table(Id=range(20)), table(Id=range(24))
    sequence = plain(old, sl.Shuffle(rows=8))
    epochs(sequence, 1)
    loop = iter(sequence)
    next(loop)
    sequence.update(new)
    sequence.on_epoch_end()
    [first] = epochs(sequence, 1)
    resumed = plain(new, sl.Shuffle(rows=8))
    resumed.load_state_dict(json.loads(json.dumps(sequence.state_dict())))
    rest = epochs(sequence, 5)
    assert sorted(first + rest[0] + rest[1]) == list(range(24))
    assert epochs(resumed, 5) == rest
    sequence.set_epoch(0)
    assert epochs(sequence, 3) == [*epochs(plain(new, sl.Shuffle(rows=8)), 2), first]


def test_fit_starts_a_pass_after_an_update(df):
    sequence = sl.DataSequence(df[:20], 4, sampler=sl.Shuffle(rows=8), seed=0)

    def update(epoch, logs):
        if epoch == 0:
            sequence.update(df[24:])

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=update)]
    orders = Recorder().fit_epochs(sequence, epochs=4, callbacks=callbacks)
    assert sorted(np.ravel(orders[1:])) == list(range(24, 48))


def test_defaults_stay_out_of_a_state():
    state = plain(table(Id=range(8)), None).state_dict()
    assert state["settings"]["sampler"] == "Shuffle()" and "first_epoch" not in state
    assert "group" not in repr(sl.Episodes("Class", 2, 1))


def test_weights_and_shares():
    df = table(Weight=[0, 1, 3, 4], Source=["real", "drawn", "drawn", "bad"])
    shares = {"real": 7, "drawn": 3, "bad": 0}
    for sampler, expected in [
        (sl.Weighted("Weight", rows=8000), [0, 1 / 8, 3 / 8, 1 / 2]),
        (sl.Weighted("Source", shares, rows=8000), [0.7, 0.15, 0.15, 0]),
    ]:
        found = np.bincount(plain(df, sampler).indexes, minlength=4) / 8000
        np.testing.assert_allclose(found, expected, rtol=0.1)


def test_weights_on_every_source(make_sequence, df):
    numbers = epoch_numbers(make_sequence(df, 8, sampler=sl.Weighted("Id"), seed=0))
    assert len(numbers) == 48 and 0 not in numbers and np.mean(numbers) > 27


@pytest.mark.parametrize(
    ("cells", "shares", "message"),
    [
        ([1, -1], None, "Row 1, column 'W': -1 is no weight"),
        ([1, None], None, "Row 1.*no weight"),
        ([np.inf, 1], None, "Row 0.*no weight"),
        (["a", "b"], None, "Row 0.*a share for each value"),
        ([0, 0], None, "Every weight"),
        (["a", "b"], {"a": 1}, "differ in 'b'"),
        (["a", "a"], {"a": 1, "c": 1}, "differ in 'c'"),
        (["a", "b"], {"a": 1, "b": -1}, "from 0 up.*'b': -1"),
        (["a", "b"], {"a": 0, "b": 0}, "not all 0"),
        (["a", "b"], [0.5, 0.5], "takes shares such as"),
    ],
)
def test_bad_weights_and_shares_are_refused(cells, shares, message):
    with pytest.raises(sl.SeqloaderError, match=message):
        plain(table(W=cells), sl.Weighted("W", shares))


def test_a_state_is_refused_when_a_weight_changes_a_little():
    state = plain(table(W=[1, 2, 3]), sl.Weighted("W")).state_dict()
    plain(table(W=[1.0, 2.0, 3.0]), sl.Weighted("W")).load_state_dict(state)
    with pytest.raises(sl.ConfigError, match="sampler's weights"):
        plain(table(W=[1, 2, 3.0001]), sl.Weighted("W")).load_state_dict(state)


@pytest.mark.parametrize("options", [{}, {"episodes": 30}, {"episodes": 30, "uniform": False}])
@pytest.mark.parametrize(("parts", "names"), [(2, 100), (2, 2), (6, 100), (6, 6)])
def test_no_part_is_in_both_support_and_queries(options, parts, names):
    rows = np.arange(4 * parts * 6)
    df = table(Class=rows // (parts * 6), Name=rows // 6 % names)
    order = plain(df, sl.Episodes("Class", 3, 2, 3, group="Name", **options), 15).indexes
    for episode in np.reshape(order, (-1, 15)):
        support, queries = df.iloc[episode[:6]], df.iloc[episode[6:]]
        assert not set(support.Name) & set(queries.Name)
        classes = support.Class.unique()
        assert list(support.Class) == list(classes.repeat(2)) and list(queries.Class) == list(classes.repeat(3))
        assert len(set(episode)) == 15
    assert len(order) == 15 * options.get("episodes", len(df) // 15)


def test_a_class_of_one_part_is_refused_with_a_line_that_leaves_it_out():
    df, sampler = table(Class=list("aaaabbbbcccc"), Name=list("ppqqrrsstttt")), sl.Episodes("Class", 2, 1, 1)
    with pytest.raises(sl.ConfigError, match="too few parts") as caught:
        plain(df, sampler)
    assert len(plain(eval(re.search(r"with (df.*\]), or", str(caught.value))[1], {"df": df}), sampler)) == 2
    assert len(plain(df, sl.Episodes("Class", 2, 1, 1, group=None))) == 3
    assert len(plain(df, sl.Episodes("Name", 2, 1, 1))) == 3


def test_samplers_take_the_columns_that_the_default_layout_implies():
    df = table(Model=[f"cad/c{row // 12}/model/Angle {row % 3}/p{row // 3}.png" for row in range(36)])
    episodes = np.reshape(plain(df, sl.Episodes("Class", 2, 3, 2, episodes=40), 10).indexes, (40, 10))
    assert all(set(episode[:6] // 3).isdisjoint(episode[6:] // 3) for episode in episodes)
    assert np.bincount(plain(df[:16], sl.Balanced("Angle")).indexes % 3).tolist() == [6] * 3


@pytest.mark.parametrize("seed", range(3))
def test_a_bad_weight_among_views_is_refused_at_once_with_its_row(seed):
    df = table(Name=list("aaabbbccc"), Weight=[1] * 7 + [-1, 1])
    with pytest.raises(sl.ManifestError, match="Row 7"):
        plain(df, sl.Weighted("Weight"), views=sl.Views(2, once=True), seed=seed)


@pytest.mark.parametrize(
    ("options", "order", "rest"),
    [
        ({}, "df581b12d2ddba54", [[11, 2, 15, 10], [0, 5, 12, 9], [6, 1, 14, 13]]),
        ({"uniform": True}, "6e0fe33b90298efa", [[6, 5, 14, 9], [1, 8, 9, 4], [2, 13, 10, 5]]),
    ],
)
def test_a_format_1_state_of_equal_classes_goes_on_with_the_same_episodes(options, order, rest):
    df, sampler = table(Id=range(16), Class=list("abcd") * 4), sl.Episodes("Class", 2, 1, 1, **options)
    sequence = plain(df, sampler, inputs=sl.Values("Id"), seed=7)
    state = sequence.state_dict()
    assert state["order"] == order
    sequence.load_state_dict({**state, "version": 1, "step": 1})
    assert [ids.tolist() for (ids,) in sequence] == rest
