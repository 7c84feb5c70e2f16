import pickle

import numpy as np
import pandas as pd
import pytest

import seqloader as sl


@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (7, 3), (2**32, 2**32 + 1), (2**200 + 5, 9)])
def test_each_sample_gets_the_generator_that_numpy_seeds_from_its_key(seed, epoch):
    """Saved states of every release rely on these keys."""

    def draws(rng):
        copy = pickle.loads(pickle.dumps(rng))
        children = rng.spawn(1) + rng.spawn(2)
        return [generator.random() for generator in (rng, copy, *children)]

    def note_draws(sample, rng):
        return {**sample, "Id": np.array(draws(rng))}

    df = pd.DataFrame({"Id": np.zeros(40)})
    sequence = sl.DataSequence(df, 40, inputs=sl.Values("Id"), targets=None, transform=note_draws, seed=seed, threads=1)
    sequence.set_epoch(epoch)
    keys = [np.random.SeedSequence(seed, spawn_key=(2, epoch, position)) for position in range(40)]
    assert sequence[0][0].tolist() == [draws(np.random.default_rng(key)) for key in keys]
