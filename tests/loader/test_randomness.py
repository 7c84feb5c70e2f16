import pickle

import cv2
import numpy as np
import pandas as pd
import pytest

import seqloader as sl
from seqloader.images import kernels


@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (7, 3), (2**32, 2**32 + 1), (2**200 + 5, 9)])
def test_each_sample_gets_the_generator_that_numpy_seeds_from_its_key(seed, epoch, either_pixel_path):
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


@pytest.mark.parametrize("seed", [0, 2**32, 2**200 + 5])
def test_built_in_transforms_draw_what_the_generator_would_and_leave_it_where_they_stopped(seed, either_pixel_path):
    built_in = [sl.RandomFlip(vertical=True), sl.RandomAffine(40, translate=0.2), sl.ColorJitter(hue=0.3)]

    def note_next_draw(sample, rng):
        return {**sample, "Id": np.array(rng.random())}

    def one_by_one(sample, rng):
        for transform in built_in:
            sample = transform(sample, rng)
        return sample

    picture = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    df = pd.DataFrame({"Photo": [picture] * 50, "Id": np.zeros(50)})
    fields = {"inputs": sl.Image("Photo", dtype="uint8"), "targets": sl.Values("Id", dtype="float64")}
    fused, alone = (
        sl.DataSequence(df, 50, transform=[*transforms, note_next_draw], seed=seed, **fields)[0]
        for transforms in (built_in, [one_by_one])
    )
    levels = 1
    if not kernels.loops and cv2.__version__.startswith("4."):
        levels = 16  # OpenCV 4.10 rounds each axis of a position to 1/32 pixel, which is 8 levels in noise.
    assert np.abs(fused[0].astype(int) - alone[0]).max() <= levels
    assert fused[1].tolist() == alone[1].tolist()
