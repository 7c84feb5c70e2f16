import json

import numpy as np
import pandas as pd
import pytest
from painted import save

import seqloader as sl


def npy(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    return str(tmp_path / "a.npy")


@pytest.mark.parametrize("channels", [2, 4, 150, 600])
@pytest.mark.parametrize("resize", ["area", "bilinear", "nearest", "lines"])
def test_each_band_is_resized_as_if_it_were_alone(tmp_path, channels, resize):
    values = np.random.default_rng(0).normal(size=(12, 18, channels)).astype(np.float32)
    for size, fit in [((6, 6), "stretch"), ((20, 7), "stretch"), ((5, 5), "crop"), ((7, 7), "pad")]:
        options = {"size": size, "fit": fit, "resize": resize}
        together = sl.load_image(npy(tmp_path, values), "bands", **options)
        for band in (0, -1):
            alone = sl.load_image(npy(tmp_path, values[..., band]), "bands", **options)
            np.testing.assert_allclose(together[..., band], alone[..., 0], atol=1e-6)


@pytest.mark.parametrize(("options", "padding"), [({}, 0.2), ({"background": 255}, 1), ({"background": -9}, -9)])
def test_the_background_is_any_number(tmp_path, options, padding):
    path = npy(tmp_path, np.full((1, 3, 2), 51, np.uint8))
    padded = sl.load_image(path, "bands", size=(3, 3), fit="pad", **options)
    np.testing.assert_allclose(padded[:, 0, 1], [padding, 0.2, padding])


def test_a_colour_is_no_background_for_bands():
    with pytest.raises(sl.ConfigError, match="one number or NaN"):
        sl.Image("A", "bands", background="white")


def test_a_nan_background_goes_through_shards(tmp_path):
    df = pd.DataFrame({"A": [npy(tmp_path, np.full((2, 4, 5), 65535, np.uint16))]})
    field = sl.Image("A", "bands", background=np.nan)
    sl.write_shards(df, tmp_path / "set", fields=[field], size=4, fit="pad", progress=False)
    json.loads((tmp_path / "set" / "seqloader.json").read_text(), parse_constant=pytest.fail)
    batch = sl.TFRecordSequence(tmp_path / "set", 1, "val", inputs=field, targets=None)[0][0]
    np.testing.assert_array_equal(batch[0, :, 0, 4], [np.nan, 1, 1, np.nan])


def test_transforms_of_colour_leave_bands_alone(tmp_path):
    path = npy(tmp_path, np.full((4, 4, 3), 102, np.uint8))
    inputs = sl.Image("A", "bands"), sl.Image("A", name="photo")
    transform = sl.ColorJitter(brightness=0.5)
    df = pd.DataFrame({"A": [path]})
    bands, photo = sl.DataSequence(pd.concat([df] * 4), 4, inputs=inputs, targets=None, transform=transform, seed=0)[0][
        0
    ]
    np.testing.assert_allclose(bands, 0.4)
    assert not np.allclose(photo, 0.4)


def test_each_band_is_drawn_over_its_own_range():
    depth = np.array([[np.nan, 100, 300]]).repeat(40, axis=0).repeat(40, axis=1)
    df = pd.DataFrame({"A": [np.dstack([depth, -depth, depth / 1000, depth, depth])]})
    sheet = np.asarray(sl.DataSequence(df, inputs=sl.Image("A", "bands"), targets=None).show())
    assert {(0, 0, 0), (0, 255, 0), (255, 0, 255)} <= set(map(tuple, sheet.reshape(-1, 3).tolist()))


@pytest.mark.parametrize("turned", [False, True])
def test_area_averages_when_one_side_grows(tmp_path, turned):
    lines = np.zeros((3, 32), np.uint8)
    lines[:, 3::8] = 240
    if turned:
        lines = lines.T
    assert (sl.load_image(save(tmp_path / "a.png", lines), size=(4, 4), resize="area", dtype="uint8") == 30).all()
