import numpy as np
import pandas as pd
import pytest
from painted import assert_same, random_manifest, save

import seqloader as sl

FIELDS = {
    "inputs": sl.Image("Model", dtype="uint8"),
    "targets": (sl.Image("Wireframe", "grayscale", dtype="uint8"), sl.Mask("Mask", ignore_id=9)),
}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return random_manifest(tmp_path_factory.mktemp("random"), 1).iloc[[0] * 64]


@pytest.mark.parametrize(
    ("transform", "outcomes"),
    [
        (sl.RandomFlip(), 2),
        (sl.RandomFlip(vertical=True), 4),
        (sl.RandomRotate90(), 4),
        (sl.RandomCrop((11, 10)), 6),
        ([sl.RandomFlip(), sl.RandomRotate90()], 8),
    ],
)
def test_one_draw_moves_every_picture(make_sequence, pairs, transform, outcomes):
    renders, (wireframes, masks) = make_sequence(pairs, 64, transform=transform, seed=0, **FIELDS)[0]
    assert_same(renders[..., :1], wireframes)
    assert_same(masks, (wireframes > 127).astype(np.int32))
    assert len(np.unique(renders, axis=0)) == outcomes


def test_flips_and_turns_are_numpys(pairs):
    original = sl.load_image(pairs.Model.iloc[0], dtype="uint8")
    for transform, expected in [
        (sl.RandomFlip(), [original, original[:, ::-1]]),
        (sl.RandomRotate90(), [np.rot90(original, turns) for turns in range(4)]),
    ]:
        renders = sl.DataSequence(pairs, 64, transform=transform, seed=0, **FIELDS)[0][0]
        assert {render.tobytes() for render in renders} == {picture.tobytes() for picture in expected}


def test_affine_keeps_pairs_aligned_and_fills_corners(make_sequence, tmp_path):
    square = np.full((32, 32), 100, np.uint8)
    square[6:14, 16:26] = 0
    large = np.kron(square, np.ones((2, 2), np.uint8))
    df = pd.DataFrame(
        {"Model": [save(tmp_path / "a.png", large)] * 16, "Mask": save(tmp_path / "m.png", 4 - square // 50)}
    )
    images, masks = make_sequence(
        df,
        inputs=sl.Image("Model", dtype="uint8", background=(255, 254, 253)),
        targets=sl.Mask("Mask", ignore_id=9),
        transform=sl.RandomAffine(40, translate=0.05, scale=(0.8, 0.9), shear=10),
        seed=0,
    )[0]
    assert set(masks.ravel()) == {2, 4, 9}
    assert len(np.unique(masks, axis=0)) == 16
    offsets = []
    for image, mask in zip(images, masks[..., 0], strict=True):
        centre = np.argwhere(image[..., 0] < 50).mean(axis=0)
        offsets.append((centre - 0.5) / 2 - np.argwhere(mask == 4).mean(axis=0))
        assert (image == (255, 254, 253)).all(axis=2).mean() == pytest.approx((mask == 9).mean(), abs=0.04)
    assert np.abs(offsets).max() < 0.5  # An edge along an axis is rounded to the nearest pixel.
    assert np.abs(np.mean(offsets, axis=0)).max() < 0.1


def test_a_mask_without_an_ignore_id_gains_no_id(tmp_path):
    df = pd.DataFrame({"Mask": [save(tmp_path / "m.png", np.full((9, 9), 3, np.uint8))] * 4})
    (masks,) = sl.DataSequence(df, inputs=sl.Mask("Mask"), targets=None, transform=sl.RandomAffine(45))[0]
    assert (masks == 3).all()


@pytest.mark.parametrize("ignore_id", [-1, 255, 70_000])
@pytest.mark.parametrize("stored", [np.uint8, np.uint16])
def test_any_ignore_id_fills_corners_whatever_the_mask_is_stored_as(tmp_path, ignore_id, stored):
    df = pd.DataFrame({"Mask": [save(tmp_path / "m.png", np.full((9, 9), 3, stored))] * 4})
    mask = sl.Mask("Mask", ignore_id=ignore_id)
    (masks,) = sl.DataSequence(df, inputs=mask, targets=None, transform=sl.RandomAffine(45), seed=0)[0]
    assert set(masks.ravel()) == {3, ignore_id}


@pytest.mark.parametrize("ignore_id", [9, -1])
def test_a_mask_turns_like_a_picture_with_or_without_a_function_in_the_list(tmp_path, ignore_id):
    df = random_manifest(tmp_path, 2, size=(200, 200))
    picture = sl.Image("Mask", "grayscale", dtype="uint8", resize="nearest", background=9, name="picture")
    fields = {"inputs": picture, "targets": sl.Mask("Mask", ignore_id=ignore_id)}
    for more in [], [lambda sample, rng: sample]:
        pictures, masks = sl.DataSequence(df, transform=[sl.RandomAffine(30), *more], seed=0, **fields)[0]
        assert_same(masks, np.where(pictures == 9, ignore_id, pictures.astype(np.int32)))


def test_jitter_names_a_picture_that_has_no_colours():
    with pytest.raises(sl.ConfigError, match=r"'a' has the shape \(4, 4, 2\)"):
        sl.ColorJitter()({"a": np.zeros((4, 4, 2), np.uint8)}, np.random.default_rng(0))


def test_hue_turns_colours_about_gray_and_keeps_alpha():
    pixels = np.array([[[150, 100, 100, 7], [90, 90, 90, 200]]], np.uint8)
    rng = np.random.default_rng(0)
    turned = np.concatenate([sl.ColorJitter(0, 0, 0, 0.5)({"a": pixels}, rng)["a"] for _ in range(30)]).astype(int)
    assert (turned[:, 1] == pixels[0, 1]).all()
    assert (turned[:, 0, 3] == 7).all()
    assert set(turned[:, 0, :3].argmax(axis=1)) == {0, 1, 2}
    np.testing.assert_allclose(turned[:, 0, :3].sum(axis=1), 350, atol=1)
    np.testing.assert_allclose(turned[:, 0, :3].std(axis=1), pixels[0, 0, :3].std(), atol=0.6)


def test_crops_match_across_whole_factors(pairs):
    large = sl.Image("Wireframe", "grayscale", dtype="uint8", size=(24, 24), resize="nearest")
    small, doubled = sl.DataSequence(pairs, inputs=FIELDS["inputs"], targets=large, transform=sl.RandomCrop(5))[0]
    assert_same(doubled[:, ::2, ::2], small[..., :1])


def test_weights_for_each_pixel_move_with_the_pictures(pairs):
    weights = sl.load_image(pairs.Model.iloc[0])[..., 0]
    df = pairs.assign(Weights=[weights] * len(pairs))
    transform = [sl.RandomFlip(), sl.RandomRotate90(), sl.RandomCrop(7)]
    renders, _, moved = sl.DataSequence(df, weights=sl.Values("Weights"), transform=transform)[0]
    assert_same(moved, renders[..., 0])


def test_colour_touches_inputs_only(make_sequence, pairs):
    plain = make_sequence(pairs, 16, **FIELDS)[0]
    jittered = make_sequence(pairs, 16, transform=sl.ColorJitter(hue=0.1), **FIELDS)[0]
    assert_same(jittered[1], plain[1])
    assert len(np.unique(jittered[0], axis=0)) == 16
    assert_same(make_sequence(pairs, 16, transform=sl.ColorJitter(0, 0, 0), **FIELDS)[0], plain)


def test_brightness_scales_and_saturation_keeps_gray(tmp_path):
    df = pd.DataFrame({"Model": [save(tmp_path / "a.png", np.full((4, 4, 3), 100, np.uint8))] * 64})
    sequence = sl.DataSequence(df, 64, targets=None, transform=sl.ColorJitter(0.5, 0.5, 1, 0.5), seed=0)
    levels = sequence[0][0] * 255
    assert np.ptp(levels, axis=(1, 2, 3)).max() < 1.01
    assert 49 < levels.min() < 60 and 140 < levels.max() < 151


def test_a_function_gets_stored_pixels_and_may_change_them_in_place(make_sequence, pairs):
    seen = set()

    def blank_inputs(sample, rng):
        for name, field in sample.fields.items():
            seen.add((name, field.kind, sample.roles[name], sample[name].dtype.name))
            if sample.roles[name] == "input":
                sample[name][:] = 51
        return dict(sample)

    targets = sl.Image("Model", name="clean"), sl.Mask("Mask"), sl.Values("Id")
    sequence = make_sequence(pairs, 4, targets=targets, transform=[blank_inputs, sl.RandomCrop(12)])
    for _ in range(2):
        inputs, (clean, _, _) = sequence[0]
        assert (inputs == np.float32(0.2)).all()
        assert_same(clean[0], sl.load_image(pairs.Model.iloc[0]))
    assert seen == {
        ("Model", "image", "input", "uint8"),
        ("clean", "image", "target", "uint8"),
        ("Mask", "mask", "target", "int32"),
        ("Id", "values", "target", "int64"),
    }


def test_transforms_vary_by_epoch_in_training_only(pairs):
    for mode in ("train", "val"):
        sequence = sl.DataSequence(pairs, 8, mode, transform=sl.RandomAffine())
        before = sequence[0][0]
        sequence.on_epoch_end()
        assert np.array_equal(sequence[0][0], before) == (mode == "val")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda sample, rng: 1 / 0, "Row 0: the transform <lambda> failed: ZeroDivisionError"),
        (lambda sample, rng: None, "returned NoneType"),
        (lambda sample, rng: {**sample, "Model": sample["Model"] / 2}, "uint8 pixels into float64"),
        (sl.RandomCrop(13), "does not fit"),
    ],
)
def test_a_failing_transform_is_named_and_never_replaced(pairs, transform, message):
    with pytest.raises(sl.SampleError, match=message):
        sl.DataSequence(pairs, sampler=sl.InOrder(), transform=transform, on_error="replace")[0]


def test_draws_and_spawned_generators_depend_on_the_sample_alone():
    def draw(sample, rng):
        first, second = rng.spawn(2)
        sample["Draws"] = np.float32([rng.integers(1 << 20, dtype=np.uint32), first.random(), second.random()])
        return sample

    def draws(batch_size, threads):
        fields = {"inputs": sl.Values("Draws"), "targets": None}
        df = pd.DataFrame({"Draws": [[0.0] * 3] * 12})
        sequence = sl.DataSequence(df, batch_size, "val", transform=draw, threads=threads, **fields)
        return np.concatenate([values for (values,) in sequence])

    together = draws(12, 1)
    np.testing.assert_array_equal(together, draws(1, 2))
    assert len(np.unique(together)) == together.size
