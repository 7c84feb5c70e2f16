"""Transforms that are done together give what they give one after another, and what the formulas say."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from painted import assert_same
from scipy import ndimage

import seqloader as sl

TRANSFORMS = [
    sl.RandomFlip(vertical=True),
    sl.RandomRotate90(),
    sl.RandomAffine(180, translate=0.3, scale=(0.4, 2.5), shear=30),
    sl.ColorJitter(hue=0.3),
]
FIELDS = {
    "inputs": (sl.Image("Color", dtype="uint8"), sl.Image("Gray", "grayscale", dtype="uint8")),
    "targets": sl.Mask("Gray", ignore_id=-1, name="mask"),
}


def pictures(seed, sizes):
    """Smooth, so that a level of rounding stays one. Some lie on white margins, as renders do."""
    rng, rows = np.random.default_rng(seed), []
    for height, width in sizes:
        color = ndimage.uniform_filter(rng.integers(0, 256, (height, width, 3), dtype=np.uint8), (3, 3, 1))
        top, left = rng.integers(height + 1), rng.integers(width + 1)
        if rng.random() < 0.7:
            color[:top] = color[:, :left] = color[height - top // 2 :] = color[:, width - left // 3 :] = 255
        rows.append({"Color": color, "Gray": color[..., 0]})
    return pd.DataFrame(rows)


def unchanged(sample, rng):
    return sample


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.permutations(TRANSFORMS), st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_fused_transforms_give_what_separate_ones_give(transforms, height, width, square):
    df = pictures(height, [(height, height if square else width)] * 5)
    apart = [step for transform in transforms for step in (transform, unchanged)]
    (images, masks), (expected, expected_masks) = (
        sl.DataSequence(df, 5, transform=chain, seed=width, **FIELDS)[0] for chain in (transforms, apart)
    )
    for array, other in zip(images, expected, strict=True):
        assert np.abs(array.astype(int) - other).max() <= 3
    assert np.count_nonzero(masks != expected_masks) <= 2


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from([12, 20]), st.sampled_from([1, 2]))
def test_fused_crops_give_what_separate_ones_give(data, size, factor):
    """At a size of 12, the decoded pictures would fit the very batch that their crops are written to."""
    crops = [sl.RandomCrop(12), sl.CenterCrop(12), sl.RandomResizedCrop(12)]
    transforms = data.draw(st.lists(st.sampled_from([*crops, *TRANSFORMS[:2], TRANSFORMS[3]]), max_size=3))
    transforms.insert(data.draw(st.integers(0, len(transforms))), data.draw(st.sampled_from(crops)))
    df = pictures(size, [(30, 30)] * 10).assign(Dots=[[[14, 14], [3, 20], [29, 0]]] * 10)
    fields = {
        "inputs": FIELDS["inputs"],
        "targets": (sl.Mask("Gray", size=size * factor, name="ids"), sl.Points("Dots")),
    }
    apart = [step for transform in transforms for step in (transform, unchanged)]
    fused, expected = (
        list(sl.DataSequence(df, 5, size=size, transform=chain, seed=size, threads=1, **fields))
        for chain in (transforms, apart)
    )
    assert_same(fused, expected)
    assert fused[0][1][0].shape == (5, 12 * factor, 12 * factor, 1)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 1000))
def test_a_warp_is_scipys_bilinear_one(height, width, seed):
    df = pictures(seed, [(height, width)])
    df["Corners"] = [[[(width - 1) / 2 + x, (height - 1) / 2 + y] for x, y in ((0, 0), (0.1, 0), (0, 0.1))]]
    warp = sl.RandomAffine(180, scale=(0.3, 2), shear=40)
    sequence = sl.DataSequence(df, inputs=FIELDS["inputs"], targets=sl.Points("Corners"), transform=warp, seed=seed)
    (color, gray), ((centre, right, down),) = sequence[0]
    inverse = np.linalg.inv(np.column_stack([down - centre, right - centre])[::-1] / 0.1)  # In (y, x).
    offset = centre[::-1] - inverse @ centre[::-1]
    for warped, channel in zip([*color[0].transpose(2, 0, 1), gray[0, ..., 0]], [0, 1, 2, 0], strict=True):
        source = df.Color[0][..., channel].astype(float)
        expected = ndimage.affine_transform(source, inverse, offset, order=1, mode="nearest")
        assert np.abs(warped - expected).max() < 2


def test_a_sample_does_not_depend_on_the_others_in_its_run():
    df = pictures(0, [(9, 9), (9, 9), (6, 11), (9, 9), (6, 11), (6, 11)])
    options = {"transform": [*TRANSFORMS, sl.CenterCrop(5)], "seed": 0, "threads": 1, **FIELDS}
    (colors, grays), masks = sl.DataSequence(df, 6, **options)[0]
    alone = list(sl.DataSequence(df, 1, **options))
    assert_same([((colors[n : n + 1], grays[n : n + 1]), masks[n : n + 1]) for n in range(6)], alone)


def test_a_function_can_leave_a_note_and_floats_for_a_later_one():
    def first(sample, rng):
        return {**sample, "Color": sample["Color"].astype(np.float32), "note": 7}

    def last(sample, rng):
        return {**sample, "Color": np.full_like(sample["Color"], sample["note"], np.uint8)}

    sequence = sl.DataSequence(pictures(0, [(4, 4)] * 3), transform=[first, *TRANSFORMS, last], **FIELDS)
    assert (sequence[0][0][0] == 7).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_jitter_gives_the_same_shades_at_every_depth(dtype):
    (color,) = pictures(1, [(20, 30)]).Color // 2 + 40
    white = {"uint8": 255, "uint16": 65535, "float32": 1}[dtype]
    jitter = sl.ColorJitter(hue=0.05)
    for pixels in (color, color[..., :1]):
        expected = jitter({"a": pixels / 255}, np.random.default_rng(2))["a"] * 255
        found = jitter({"a": (pixels / 255 * white + 1e-6).astype(dtype)}, np.random.default_rng(2))["a"] / white * 255
        np.testing.assert_allclose(found, expected, atol=1)
        assert np.abs(expected - pixels).max() > 5


def test_a_subclass_keeps_its_own_change():
    class InvertedCrop(sl.CenterCrop):
        def change(self, sample, rng):
            super().change(sample, rng)
            sample["Color"] = 255 - sample["Color"]

    df = pictures(0, [(8, 8)] * 3)
    sequence = sl.DataSequence(df, 3, "val", transform=InvertedCrop(4), **FIELDS)
    np.testing.assert_array_equal(sequence[0][0][0], 255 - np.stack(df.Color)[:, 2:6, 2:6])


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_resized_crop_takes_either_byte_order(dtype):
    (color,) = pictures(1, [(20, 30)]).Color
    little, big = (
        sl.RandomResizedCrop(7)({"a": color.astype(order + dtype)}, np.random.default_rng(0)) for order in "<>"
    )
    np.testing.assert_array_equal(big["a"], little["a"])
