"""The work that a sample leaves pending, and the warps that do it."""

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import seqloader as sl
from seqloader.fields import WarpRule
from seqloader.transforms import apply_transforms, settled
from seqloader.transforms.pixels import warp

NOISE = np.random.default_rng(0).integers(0, 200, (24, 24, 3), np.uint8)
NOISE.flags.writeable = False


def pair(**more):
    fields = {"input": sl.Image("input"), "target": sl.Image("target"), "points": sl.Points("points")}
    arrays = {"input": NOISE, "target": NOISE, "points": np.array([[1, 2]], np.float32), **more}
    return sl.Sample(arrays, fields, {"input": "input", "target": "target", "points": "target"})


def transformed(transforms, sample, seed=0):
    return apply_transforms(transforms, sample.copy(), np.random.default_rng(seed))


def warp_one(pixels, matrix, rule):
    out = np.empty((1, *pixels.shape), pixels.dtype)
    warp({0: pixels}, [matrix], rule, out)
    return out[0]


def zoom(factor):
    return sl.RandomAffine(0, scale=(factor, factor))


def test_neighbouring_warps_resample_once_and_lose_no_point():
    sample = transformed([zoom(3), zoom(1 / 3)], pair())
    np.testing.assert_array_equal(sample["input"], NOISE)
    np.testing.assert_allclose(sample["points"], [[1, 2]], atol=1e-5)


@pytest.mark.parametrize("between", [sl.ColorJitter(0, 0, 0), sl.RandomBlur(0.01), sl.RandomNoise(1e-9)])
def test_what_a_warp_cuts_from_the_input_is_cut_from_the_target_too(between):
    sample = transformed([zoom(2), between, zoom(0.5)], pair())
    np.testing.assert_array_equal(sample["input"], sample["target"])
    assert (sample["input"][0] == sample["input"][4]).all() and np.isnan(sample["points"]).all()


@pytest.mark.parametrize("transforms", [[sl.RandomFlip()], [sl.RandomAffine()], [zoom(2), sl.ColorJitter()]])
def test_pending_work_goes_into_an_array_that_fits(transforms):
    samples, out = [transformed(transforms, pair(), seed) for seed in range(40)], np.zeros((40, 24, 24, 3), np.uint8)
    assert settled(samples, "input", out) is out
    for unfit in np.zeros(out.shape, np.float32), out[:, 1:]:
        np.testing.assert_array_equal(settled(samples, "input", unfit), out, strict=True)
    np.testing.assert_array_equal([sample["input"] for sample in samples], out)


def test_a_function_gets_a_plain_dict_of_settled_arrays_that_it_may_change():
    def invert(sample, rng):
        arrays = {**sample}
        np.invert(arrays["input"], out=arrays["input"])
        return arrays

    for transforms in [], [sl.RandomAffine()]:
        sample = transformed([*transforms, invert], pair())
        np.testing.assert_array_equal(sample["input"], ~transformed(transforms, pair())["input"])


def test_warps_that_leave_nothing_are_refused():
    with pytest.raises(sl.SampleError, match="shrink the picture to nothing"):
        sl.DataSequence(pd.DataFrame({"Model": [NOISE]}), targets=None, transform=[zoom(0.001)] * 15)[0]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int32", "int64", "float32", ">f4"])
@pytest.mark.parametrize("shape", [(5, 5), (5, 5, 1), (5, 5, 2), (5, 5, 3), (5, 5, 7), (1, 4, 3), (4, 1, 1)])
def test_flips_and_turns_give_all_of_numpys_for_any_array(dtype, shape):
    values = np.random.default_rng(1).integers(0, 2, shape).cumsum(axis=0).astype(dtype)
    sample = sl.Sample({"x": values}, {"x": sl.Values("x")}, {"x": "weight"})
    found = [transformed([sl.RandomFlip(), sl.RandomRotate90()], sample, seed)["x"] for seed in range(40)]
    expected = [np.rot90(side, turns) for side in (values, values[:, ::-1]) for turns in range(4)]
    assert {array.tobytes() for array in found} == {array.tobytes() for array in expected if array.shape == shape}


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from([1, 3]), st.booleans(), st.integers(0, 10_000))
def test_a_warp_fills_or_repeats_the_edge_as_scipys_does(height, width, channels, repeats_edge, seed):
    """The content may touch any of the edges, and its margins may have the colour of the fill."""
    rng = np.random.default_rng(seed)
    pixels = np.full((height, width, channels), rng.choice([0, 255]), np.uint8)
    (top, bottom), (left, right) = (np.sort(rng.integers(-side // 2, 2 * side, 2)).clip(0) for side in (height, width))
    content = pixels[top:bottom, left:right]
    content[...] = rng.integers(0, 256, content.shape)
    angle, factor = rng.choice([0, rng.uniform(0, 360)]), rng.uniform(0.3, 2)
    matrix = cv2.getRotationMatrix2D((rng.uniform(0, width), rng.uniform(0, height)), angle, factor)
    fill, mode = (None, "nearest") if repeats_edge else ([255], "grid-constant")

    warped = warp_one(pixels, tuple(matrix.ravel()), WarpRule(nearest=False, fill=fill))

    inverse = cv2.invertAffineTransform(matrix)[::-1, [1, 0, 2]]  # in (y, x)
    for channel in range(channels):
        expected = ndimage.affine_transform(pixels[..., channel], inverse, output=float, order=1, mode=mode, cval=255)
        assert np.abs(warped[..., channel] - expected).max() < 0.55


@pytest.mark.parametrize("fill", [None, [201]])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_nearest_pixel_is_the_same_for_every_dtype(fill, dtype, channels):
    plane, rule = np.tile(NOISE[..., :1], (9, 11, 1)), WarpRule(nearest=True, fill=fill)
    matrix = 0.9, -0.37, 40.1, 0.41, 0.95, -20.3
    expected = warp_one(plane, matrix, rule)
    found = warp_one(plane.repeat(channels, axis=2).astype(dtype), matrix, rule)
    np.testing.assert_array_equal(found, expected.repeat(channels, axis=2).astype(dtype), strict=True)
    assert (expected == 201).any() == (fill is not None)


@pytest.mark.parametrize(
    ("field", "dtype", "channels"),
    [
        (sl.Image("A", dtype="uint8"), np.uint8, 3),
        (sl.Image("A", "grayscale", dtype="uint8"), np.uint8, 1),
        (sl.Image("A", "grayscale", dtype="uint16"), np.uint16, 1),
        (sl.Image("A", "rgba", dtype="uint8"), np.uint8, 4),
        (sl.Image("A", "bands", background=np.nan), np.float32, 6),
        (sl.Mask("A"), np.int32, 1),
    ],
)
@pytest.mark.parametrize("geometry", [[sl.RandomFlip(), sl.RandomRotate90()], [sl.Maybe(0.7, sl.RandomAffine(40))]])
def test_work_in_the_batchs_own_memory_gives_the_same(field, dtype, channels, geometry):
    df = pd.DataFrame({"A": list(np.random.default_rng(0).integers(1, 200, (12, 40, 40, channels)).astype(dtype))})
    transforms = [*geometry, sl.Maybe(0.7, sl.ColorJitter())]
    in_place, apart = (
        sl.DataSequence(df, 12, "val", inputs=field, targets=None, transform=chain, cache="memory")
        for chain in (transforms, [lambda sample, rng: sample, *transforms])
    )
    for _ in range(2):
        np.testing.assert_array_equal(in_place[0][0], apart[0][0])
