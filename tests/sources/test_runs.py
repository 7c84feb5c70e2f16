"""A sample is the same whichever other rows are decoded with it, and whatever memory they share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from painted import assert_same, save
from PIL import Image

import seqloader as sl


def noise(seed, shape, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.mark.parametrize("transform", [None, sl.RandomFlip()])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_rows_of_other_depths_and_sizes_share_a_batch(tmp_path, make_sequence, dtype, transform):
    kinds = [((16, 16), np.uint8), ((8, 8), np.uint8), ((16, 16), np.uint16), ((11, 13), np.uint8)] * 3
    paths = [str(save(tmp_path / f"{row}.png", noise(row, *kind))) for row, kind in enumerate(kinds)]
    df = pd.DataFrame({"Model": paths})
    keywords = {"inputs": sl.Image("Model", "grayscale", dtype=dtype), "targets": None, "transform": transform}
    together = make_sequence(df, 6, "val", size=8, seed=0, threads=1, **keywords)
    alone = sl.DataSequence(df, 1, "val", size=8, seed=0, **keywords)
    np.testing.assert_array_equal(np.concatenate([x for (x,) in together]), np.concatenate([x for (x,) in alone]))


def assert_each_row_is_its_file(paths, color_mode, size, fit="stretch", resize="auto"):
    field = sl.Image("Model", color_mode, dtype="uint8", resize=resize)
    df = pd.DataFrame({"Model": paths})
    (batch,) = sl.DataSequence(df, len(df), "val", inputs=field, targets=None, size=size, fit=fit, threads=1)[0]
    alone = [sl.load_image(path, color_mode, size=size, fit=fit, resize=resize, dtype="uint8") for path in paths]
    np.testing.assert_array_equal(batch, alone, strict=True)


@pytest.mark.parametrize("resize", ["auto", "fast", "area", "bilinear", "nearest", "lines"])
@pytest.mark.parametrize("shape", [(24, 36), (24, 36, 3)])
def test_png_files_of_one_layout_share_a_batch(tmp_path, shape, resize):
    paths = [save(tmp_path / f"{row}.png", noise(row, shape)) for row in range(6)]
    for size in [(24, 36), (12, 18), (8, 12), (12, 36), (17, 5), (50, 40)]:
        for color_mode, fit in [("rgb", "stretch"), ("grayscale", "stretch"), ("rgb", "crop"), ("grayscale", "pad")]:
            assert_each_row_is_its_file(paths, color_mode, size, fit, resize)


@pytest.mark.parametrize("oddity", ["turned", "transparent", "palette", "larger"])
def test_one_png_file_differs_from_the_rest_of_its_batch(tmp_path, oddity):
    paths = [save(tmp_path / f"{row}.png", noise(row, (16, 16)) // 128) for row in range(6)]
    picture, exif = Image.fromarray(noise(1, (16, 16)) // 128), Image.Exif()
    exif[0x0112] = 6
    if oddity == "palette":
        picture.putpalette(list(range(256))[::-1] * 3)
    if oddity == "larger":
        picture = picture.resize((32, 32))
    picture.save(paths[1], **{"turned": {"exif": exif}, "transparent": {"transparency": 0}}.get(oddity, {}))
    assert_each_row_is_its_file(paths, "grayscale", 8)


def test_a_png_file_with_too_few_pixels_gets_none_from_its_neighbours(tmp_path):
    paths = [save(tmp_path / f"{row}.png", noise(row, (16, 16, 3))) for row in range(6)]
    header_bytes = 33
    whole, half = Path(paths[2]), Path(save(tmp_path / "half.png", noise(9, (8, 16, 3))))
    whole.write_bytes(whole.read_bytes()[:header_bytes] + half.read_bytes()[header_bytes:])
    df = pd.DataFrame({"Model": paths})
    with pytest.raises(sl.SampleError, match=r"Row 2.*2\.png.*too few pixels"):
        sl.DataSequence(df, 6, "val", inputs=sl.Image("Model"), targets=None, size=8, threads=1)[0]


def test_two_fields_share_a_file_in_only_some_rows(tmp_path):
    pictures = [noise(row, (8, 8, 3)) for row in range(9)]
    paths = [str(save(tmp_path / f"{row}.png", picture)) for row, picture in enumerate(pictures)]
    partners = [1, 1, 0, 3, 4, 8, 6, 2, 8]
    df = pd.DataFrame({"A": paths, "B": [paths[row] for row in partners]})

    def blacken_input(sample, rng):
        sample["A"][:] = 0
        return sample

    fields = {"inputs": sl.Image("A", dtype="uint8"), "targets": sl.Image("B", dtype="uint8")}
    for size in (8, None):
        inputs, targets = sl.DataSequence(df, 9, "val", size=size, transform=blacken_input, threads=1, **fields)[0]
        assert not inputs.any()
        np.testing.assert_array_equal(targets, [pictures[row] for row in partners])


@pytest.mark.parametrize("width", [1, 63, 64, 65, 191, 1001])
def test_raw_pictures_are_right_wherever_they_start_in_their_batch(width):
    pictures = noise(width, (40, 1, width, 1))
    field = sl.Image("Gray", "grayscale", dtype="uint8")
    keywords = {"inputs": field, "targets": None, "cache": "memory", "cache_codec": "raw", "threads": 1}
    sequence = sl.DataSequence(pd.DataFrame({"Gray": list(pictures)}), 40, "val", **keywords)
    for _ in range(2):
        np.testing.assert_array_equal(sequence[0][0], pictures, strict=True)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("transform", ["none", "built in", "in place"])
def test_large_raw_pictures_are_read_where_they_lie_and_never_written_to(tmp_path, packed, transform):
    def halve(sample, rng):
        sample["Depth"] //= 2
        return sample

    paths = [str(save(tmp_path / f"{row}.png", noise(row, (20, 30), np.uint16))) for row in range(4)]
    df = pd.DataFrame({"Depth": paths, "Weight": paths})
    depth, weight = sl.Image("Depth", "grayscale", dtype="uint16"), sl.Image("Weight", "grayscale")
    transforms = {"none": None, "built in": [sl.RandomCrop(500), sl.ColorJitter()], "in place": halve}
    keywords = {"inputs": depth, "targets": sl.Image("Weight", "grayscale", name="same"), "weights": weight}
    keywords.update(transform=transforms[transform], seed=0, threads=1)
    expected = list(sl.DataSequence(df, 4, "val", size=520, fit="pad", **keywords))
    if packed:
        sl.write_shards(df, tmp_path / "shards", size=520, fit="pad", fields=[depth, weight], codec="raw")
        sequence = sl.TFRecordSequence(tmp_path / "shards", 4, "val", **keywords)
    else:
        sequence = sl.DataSequence(df, 4, "val", size=520, fit="pad", cache="memory", cache_codec="raw", **keywords)
    for _ in range(3):
        assert_same(list(sequence), expected)


def test_a_mask_that_is_refused_draws_no_warning_about_its_classes(recwarn):
    df = pd.DataFrame({"Ids": [np.zeros((8, 8, 2), np.uint8)]})
    with pytest.raises(sl.SampleError, match="Row 0"):
        sl.DataSequence(df, inputs=sl.Mask("Ids"), targets=None)[0]
    assert not [warning for warning in recwarn if "transparent" in str(warning.message)]
