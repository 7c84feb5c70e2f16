import io

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import seqloader as sl

DTYPES = ["uint8", "uint16", "uint32", "int8", "int16", "int32", "float16", "float32", "float64"]
KINDS = [
    ("minisblack", 1, []),
    ("miniswhite", 1, []),
    ("rgb", 3, []),
    ("rgb", 4, ["unassalpha"]),
    ("rgb", 4, ["unspecified"]),
    ("minisblack", 2, ["unspecified"]),
    ("minisblack", 7, ["unspecified"] * 6),
]
RGB = np.random.default_rng(0).integers(0, 256, (16, 32, 3), dtype=np.uint8)


def mask(path):
    return sl.DataSequence(pd.DataFrame({"M": [str(path)]}), 1, "val", inputs=sl.Mask("M"), targets=None)[0][0][0]


@pytest.mark.parametrize("seed", range(80))
def test_any_layout_gives_what_was_written(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    dtype, (photometric, channels, extras) = np.dtype(pick(DTYPES + DTYPES[:2])), pick(KINDS)
    shape = (*rng.integers(2, 40, 2), channels)
    if dtype.kind == "f":
        values = rng.normal(0, 50, shape).astype(dtype)
    else:
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    options = {
        "byteorder": pick("<>"),
        "bigtiff": pick([False, True]),
        "compression": pick([None, "zlib", "lzw", "packbits", "zstd"]),
        **pick([{}, {"tile": (16, 16)}, {"rowsperstrip": 3}]),
    }
    if options["compression"] in ("zlib", "lzw"):
        options["predictor"] = pick([False, True])
    written = values[..., 0]
    if channels > 1:
        written, planes = pick([(values, "contig"), (np.moveaxis(values, 2, 0), "separate")])
        options.update(planarconfig=planes, extrasamples=extras)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, written, photometric=photometric, **options)

    expected, scaled = values.astype(np.float32), dtype.name in ("uint8", "uint16")
    if scaled:
        expected /= np.iinfo(dtype).max
    np.testing.assert_array_equal(sl.load_image(path, "bands"), expected, strict=True)
    if "unspecified" in extras:
        with pytest.raises(sl.SampleError, match=f'has {channels} bands.*"bands"'):
            sl.load_image(path)
        return
    if scaled and photometric == "miniswhite":
        expected = 1 - expected
    color_mode = {1: "grayscale", 3: "rgb", 4: "rgba"}[channels]
    np.testing.assert_allclose(sl.load_image(path, color_mode), expected, atol=1e-6)
    if channels == 1 and dtype.kind != "f" and dtype != np.uint32:
        np.testing.assert_array_equal(mask(path), values)


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("bits", [1, 2, 4, 12])
def test_few_bits_reach_white_and_keep_their_ids(tmp_path, bits, photometric):
    white = 2**bits - 1
    values = np.array([[0, 1, white]] * 2, np.min_scalar_type(white))
    try:
        tifffile.imwrite(tmp_path / "a.tif", values, photometric=photometric, bitspersample=bits)
    except NotImplementedError:
        pytest.skip("this imagecodecs can read such a file, but cannot write one")
    shown = values / white
    if photometric == "miniswhite":
        shown = 1 - shown
    np.testing.assert_allclose(sl.load_image(tmp_path / "a.tif", "grayscale")[..., 0], shown, atol=1e-5)
    np.testing.assert_array_equal(mask(tmp_path / "a.tif")[..., 0], values)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("CMYK", "tiff_lzw"),
        ("CMYK", "jpeg"),
        ("YCbCr", "jpeg"),
        ("RGB", "jpeg"),
        ("L", "jpeg"),
        ("LAB", None),
        ("P", None),
        ("PA", None),
        ("LA", None),
        ("1", "group4"),
        ("1", "group3"),
    ],
)
def test_everyday_kinds_agree_with_pillow(tmp_path, mode, compression):
    image = Image.fromarray(RGB).convert(mode)
    if mode == "CMYK":
        image = Image.frombytes(mode, image.size, np.dstack([RGB, RGB[::-1, :, 0]]).tobytes())
    image.save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as shown:
        np.testing.assert_array_equal(sl.load_image(tmp_path / "a.tif", dtype="uint8"), shown.convert("RGB"))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_associated_alpha_is_applied_once(tmp_path, dtype):
    half = {"uint8": 128, "uint16": 32768, "float32": 0.5}[dtype]
    pixels = np.full((2, 2, 4), (half, 0, 0, half), dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(sl.load_image(tmp_path / "a.tif")[0, 0], [1, 0.5, 0.5], atol=0.005)


def test_reduced_copies_are_no_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(RGB[::4, ::4], subfiletype=1)
        writer.write(RGB)
        writer.write(RGB[::2, ::2], subfiletype=1)
    np.testing.assert_array_equal(sl.load_image(tmp_path / "a.tif", dtype="uint8"), RGB)


def test_a_size_past_the_limit_is_refused_from_the_header(tmp_path):
    file = io.BytesIO()
    tifffile.imwrite(file, RGB)
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[name].overwrite(60000)
    (tmp_path / "a.tif").write_bytes(file.getvalue())
    with pytest.raises(sl.SampleError, match="past the limit"):
        sl.load_image(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt", "tiff_lzw"])
@pytest.mark.parametrize("white_is_zero", [False, True])
def test_a_fax_mask_gives_its_stored_bits(tmp_path, compression, white_is_zero):
    bits = RGB[..., :1] > 200
    shown = bits ^ white_is_zero
    Image.fromarray(shown[..., 0]).save(tmp_path / "a.tif", compression=compression, tiffinfo={262: 1 - white_is_zero})
    np.testing.assert_array_equal(mask(tmp_path / "a.tif"), bits)
    np.testing.assert_array_equal(sl.load_image(tmp_path / "a.tif", "grayscale"), shown)


@pytest.mark.parametrize("thumbnail_first", [True, False])
def test_the_picture_is_found_beside_a_thumbnail_in_a_sub_ifd(tmp_path, thumbnail_first):
    pages = [(RGB[::4, ::4], 1), (RGB, 0)][:: 1 if thumbnail_first else -1]
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(pages[0][0], subfiletype=pages[0][1], subifds=1, extratags=[(274, "H", 1, 3)])
        writer.write(pages[1][0], subfiletype=pages[1][1])
    np.testing.assert_array_equal(sl.load_image(tmp_path / "a.tif", dtype="uint8"), RGB[::-1, ::-1])


def test_a_raw_photo_is_not_read_as_its_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.dng") as writer:
        writer.write(RGB[::4, ::4], subfiletype=1, subifds=1)
        writer.write(RGB[..., 0], photometric="cfa")
    with pytest.raises(sl.SampleError, match="raw photo"):
        sl.load_image(tmp_path / "a.dng")


@pytest.mark.parametrize("imagej", [True, False])
def test_a_stack_behind_one_page_has_several(tmp_path, imagej):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 9), np.uint8), imagej=imagej, truncate=True)
    with pytest.raises(sl.SampleError, match="5 pages"):
        sl.load_image(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "a.tif", RGB[:4, :5], imagej=imagej, truncate=True)
    np.testing.assert_array_equal(sl.load_image(tmp_path / "a.tif", dtype="uint8"), RGB[:4, :5])


def test_a_page_from_a_stack_may_keep_its_description(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, description="ImageJ=1.54\nimages=5\nslices=5\n", metadata=None)
    np.testing.assert_array_equal(sl.load_image(tmp_path / "a.tif", dtype="uint8"), RGB)
