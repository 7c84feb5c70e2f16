"""What a warp uncovers and padding adds, and the remainder of a super-resolution pair."""

import numpy as np
import pandas as pd
import pytest

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")

ALBUMENTATIONS = {
    "Rotate": {"limit": (30, 30)},
    "Affine": {"scale": 0.5},
    "Perspective": {"scale": 0.2, "fit_output": True},
    "ElasticTransform": {"alpha": 400, "sigma": 8},
    "Pad": {"padding": 3},
    "CropAndPad": {"px": 3},
    "RandomCrop": {"height": 24, "width": 24, "pad_if_needed": True},
}
OWN = {
    "affine": {"transform": sl.RandomAffine(scale=(0.5, 0.5))},
    "pad": {"size": 16, "fit": "pad"},
    "patches": {"patches": sl.Patches(24)},
    "native": {"size": "native", "pad_to_multiple": 24},
}


@pytest.fixture(params=[*OWN, *ALBUMENTATIONS])
def border(request):
    if request.param in OWN:
        return OWN[request.param]
    step = getattr(pytest.importorskip("albumentations"), request.param)
    return {"transform": sl.Albumentations(step(**ALBUMENTATIONS[request.param], p=1))}


def batch_of(cells, **keywords):
    return sl.DataSequence(pd.DataFrame({name: [cell] for name, cell in cells.items()}), 1, seed=0, **keywords)[0]


def flat(level, *channels, dtype=np.uint8):
    return np.full((12, 16, *channels), level, dtype)


def test_fields_without_a_background_repeat_their_edge(border):
    cells = {"Model": flat(51, 3), "Mask": flat(3), "Depth": flat(2000, dtype=np.uint16), "Bands": flat(51, 6)}
    targets = sl.Mask("Mask"), sl.Image("Depth", "bands", dtype="uint16"), sl.Image("Bands", "bands", dtype="uint8")
    photo, targets = batch_of(cells, inputs=sl.Image("Model", dtype="uint8"), targets=targets, **border)
    assert [np.unique(array).tolist() for array in (photo, *targets)] == [[51], [3], [2000], [51]]


def test_a_background_an_ignore_id_and_weights_share_one_border(border):
    photo = sl.Image("Model", dtype="uint8", background=(1, 2, 3), resize="nearest")
    weights = (
        sl.Mask("Mask", ignore_id=255, name="whole"),
        sl.Image("Model", "grayscale", value_range=(1, 6), resize="nearest", name="scaled"),
    )
    fields = {"inputs": photo, "targets": sl.Mask("Mask", ignore_id=-1), "weights": weights}
    photo, mask, (whole, scaled) = batch_of({"Model": flat(51, 3), "Mask": flat(3)}, **fields, **border)
    inside = mask == 3
    assert set(np.unique(mask)) == {-1, 3}
    np.testing.assert_array_equal(photo, np.where(inside, 51, (1, 2, 3)))
    np.testing.assert_array_equal(whole, 3 * inside)
    np.testing.assert_allclose(scaled, 2 * inside, rtol=1e-6)


def test_a_fill_for_albumentations_reaches_no_target_image():
    turn = sl.Albumentations(pytest.importorskip("albumentations").Rotate((45, 45), fill=255, p=1))
    photo, target = batch_of({"Model": flat(0, 3), "Wireframe": flat(0)}, transform=turn)
    assert (photo[0, 0, 0] == 1).all() and not target.any()


def test_a_mask_without_an_id_for_the_border_is_refused_only_where_there_is_one():
    cells, fields = {"Model": flat(51, 3), "Mask": flat(3)}, {"inputs": sl.Image("Model", background="black")}
    with pytest.raises(sl.ConfigError, match="ignore_id=255"):
        batch_of(cells, targets=sl.Mask("Mask"), transform=sl.RandomAffine(), **fields)
    moves = [sl.RandomFlip(vertical=True), sl.RandomRotate90(), sl.RandomResizedCrop(8)]
    assert (batch_of(cells, targets=sl.Mask("Mask"), transform=moves * 4, **fields)[1] == 3).all()


@pytest.mark.parametrize("border", ["affine", "Rotate"], indirect=True)
@pytest.mark.parametrize("background", [None, "black"])
def test_colours_hidden_by_transparency_stay_hidden(border, background):
    pixels = flat(0, 4)
    pixels[3:8, 5:12] = 200, 100, 50, 255
    field = sl.Image("Model", "rgba", dtype="uint8", background=background)
    (warped,) = batch_of({"Model": pixels}, inputs=field, targets=None, **border)
    alpha, shown = warped[..., 3], warped[..., 0] > 0
    assert ((alpha > 0) & (alpha < 255) & shown).any()
    assert (warped[shown][:, :3] == (200, 100, 50)).all()


@pytest.mark.parametrize("side", [43, 44], ids=["rounded down", "rounded up"])
@pytest.mark.parametrize(
    "cut",
    [
        {"patches": sl.Patches(16), "transform": sl.RandomFlip()},
        {"transform": sl.CenterCrop(16)},
        {"transform": [sl.RandomFlip(vertical=True), lambda sample, rng: sample, sl.RandomCrop(16)]},
        {"transform": sl.RandomResizedCrop(43, scale=(1, 1), ratio=(1, 1))},
    ],
)
def test_the_remainder_of_a_larger_picture_is_left_out(cut, side):
    small = np.random.default_rng(0).integers(0, 256, (44, 44), np.uint8)
    df = pd.DataFrame(
        {"Model": [small[:side, :side]] * 16, "Wireframe": [small.repeat(3, 0).repeat(3, 1)[:131, :130]] * 16}
    )
    low, high = sl.DataSequence(df, 16, seed=0, **cut)[0]
    np.testing.assert_array_equal(low[..., :1].repeat(3, 1).repeat(3, 2), high)


@pytest.mark.parametrize("cut", [sl.Patches, sl.RandomCrop, sl.CenterCrop, sl.RandomResizedCrop])
def test_an_absurd_window_is_refused_at_once(cut):
    with pytest.raises(sl.ConfigError, match="limit"):
        cut(10**6)


@pytest.mark.parametrize("shape", [(4, 40_000, 1), (40_000, 4, 1)])
def test_a_very_long_picture_is_warped_rightly_or_refused(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    turn = [sl.RandomAffine(0), sl.RandomFlip(vertical=True)]
    for seed in range(4):
        options = {"inputs": sl.Image("x", "grayscale", dtype="uint8"), "targets": None, "seed": seed}
        df = pd.DataFrame({"x": [pixels]})
        warped = sl.DataSequence(df, transform=turn, **options)[0][0][0]
        assert any(np.array_equal(warped, np.flip(pixels, axes)) for axes in [(), 0, 1, (0, 1)])
    with pytest.raises(sl.SampleError, match=r"40,000 pixels is past the limit of 32,766.*patches="):
        batch_of({"x": pixels % 3}, inputs=sl.Mask("x"), targets=None, transform=sl.RandomAffine())
