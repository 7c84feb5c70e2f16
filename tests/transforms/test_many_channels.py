"""Geometry on any number of channels."""

import cv2
import numpy as np
import pandas as pd
import pytest

import seqloader as sl

PLANE = np.random.default_rng(0).integers(1, 100, (8, 8, 1))
TRANSFORMS = [sl.RandomFlip(vertical=True), sl.RandomRotate90(), sl.RandomAffine(40), sl.RandomCrop(5)]
LEVELS = 1 if cv2.__version__ >= "5" else 3  # OpenCV 4 rounds positions to 1/32 of a pixel.


def moved(array, **options):
    df = pd.DataFrame({"Scene": [array] * 4, "Weight": [array] * 4})
    fields = {"inputs": sl.Image("Scene", "bands", **options), "targets": sl.Noise(1), "weights": sl.Values("Weight")}
    scenes, _, weights = sl.DataSequence(df, 4, transform=TRANSFORMS, seed=0, **fields)[0]
    return scenes, weights


@pytest.mark.parametrize("channels", [2, 5, 150, 600])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int64", "float16", "float32"])
def test_every_channel_moves_like_a_single_one(channels, dtype):
    plane = PLANE.astype(dtype)
    scenes, weights = moved(plane.repeat(channels, axis=2), background=7, resize="bilinear")
    one_scene, one_weight = moved(plane, background=7, resize="bilinear")
    np.testing.assert_allclose(scenes, one_scene.repeat(channels, axis=3), rtol=1e-4, atol=LEVELS / 250)
    np.testing.assert_array_equal(weights, one_weight.repeat(channels, axis=3), strict=True)


@pytest.mark.parametrize("resize", ["auto", "nearest"])
def test_a_nan_background_fills_just_what_is_uncovered(resize):
    scenes, weights = moved(PLANE.repeat(5, axis=2).astype(np.float32), background=np.nan, resize=resize)
    assert (weights == 0).any()
    np.testing.assert_array_equal(np.isnan(scenes), weights == 0)
