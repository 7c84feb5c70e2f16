import threading
from itertools import islice

import numpy as np
import pytest
from painted import assert_same

import seqloader as sl


def mixup(batch, rng):
    share = np.float32(rng.random())
    return tuple(share * array + (1 - share) * array[::-1] for array in batch)


def test_it_is_a_function_of_seed_epoch_and_index(make_sequence, df):
    def sequence(**keywords):
        return make_sequence(df, 8, batch_transform=mixup, seed=0, **keywords)

    first, resumed = sequence(threads=1), sequence(threads=4)
    batches = list(sequence())
    assert_same(list(islice(first, 2)), batches[:2])
    resumed.load_state_dict(first.state_dict())
    assert_same(list(resumed), batches[2:])
    with pytest.raises(sl.ConfigError, match="batch_transform was mixup but is none"):
        make_sequence(df, 8).load_state_dict(first.state_dict())


def test_each_batch_and_rank_and_epoch_has_its_own_generator_in_the_loaders_threads(df):
    def draw(batch, rng):
        return rng.random(), threading.current_thread().name

    drawn = []
    for rank in range(2):
        sequence = sl.DataSequence(df, 8, batch_transform=draw, seed=0, shard=(rank, 2))
        for _ in range(2):
            drawn += list(sequence)
            sequence.on_epoch_end()
    assert len({number for number, _ in drawn}) == 12
    assert all(name.startswith("seqloader") for _, name in drawn)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda x, y: {"images": x, "lines": y},
        lambda x, y: x.astype(np.float16),
        lambda x, y: (x,),
        lambda x, y: ({"a": x[:2]}, y, y[:, 0, 0, 0]),
    ],
)
def test_it_may_return_any_structure(df, reshape):
    sequence = sl.DataSequence(df, 8, "val", batch_transform=lambda batch, rng: reshape(*batch))
    expected = reshape(*sl.DataSequence(df, 8, "val")[0])
    assert type(sequence[0]) is type(expected)
    assert_same(sequence[0], expected)
    assert_same(next(iter(sequence.to_tf_dataset())), expected)


@pytest.mark.parametrize(
    ("function", "message"), [(lambda batch, rng: 1 / 0, "failed: ZeroDiv"), (lambda batch, rng: None, "returned None")]
)
def test_a_failure_names_the_function(df, function, message):
    with pytest.raises(sl.SampleError, match=f"batch_transform <lambda> {message}"):
        sl.DataSequence(df, batch_transform=function, on_error="replace")[0]


def test_a_function_of_one_argument_is_refused_at_once(df):
    with pytest.raises(sl.ConfigError, match=r"\(batch, rng\)"):
        sl.DataSequence(df, batch_transform=lambda batch: batch)
