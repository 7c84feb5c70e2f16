import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image, ImageOps, PngImagePlugin

import seqloader as sl

RANDOM = np.random.default_rng(0).integers(0, 256, (24, 36, 3), dtype=np.uint8)


def as_viewer_shows(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        gray = np.asarray(image)
        levels = np.where(gray == image.info.get("transparency"), 255, gray >> 8)
        return np.dstack([levels] * 3)
    image = image.convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def one_field(field, *paths, **keywords):
    df = pd.DataFrame({field.column: paths})
    return sl.DataSequence(df, mode="val", inputs=field, targets=None, **keywords)[0][0]


def test_pngsuite_and_exif_photos_match_pillow(real_data):
    paths = [*(real_data / "pngsuite").glob("*.png"), *(real_data / "exif_orientation").glob("*.jpg")]
    assert len(paths) == 169
    for path in paths:
        difference = np.abs(sl.load_image(path, dtype="uint8").astype(int) - as_viewer_shows(path)).max()
        # Pillow drops the low 8 bits before it composites, and seqloader after.
        assert difference <= path.stem.endswith("a16") + (path.stem in ("bggn4a16", "bgyn6a16")), path.name


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("extension", ["png", "webp", "gif"])
def test_transparency_shows_the_background(tmp_path, mode, extension):
    pixels = np.zeros((4, 4, 4), np.uint8)
    pixels[0, 0] = (90, 90, 90, 255)
    image = Image.fromarray(pixels).convert(mode if extension == "png" else "RGBA")
    path = save(tmp_path / f"a.{extension}", image, lossless=True)
    assert sl.load_image(path, dtype="uint8")[[0, 3], [0, 3]].tolist() == [[90] * 3, [255] * 3]
    assert sl.load_image(path, dtype="uint8", background=(1, 2, 3))[3, 3].tolist() == [1, 2, 3]
    assert sl.load_image(path, "grayscale", background="black")[3, 3] == 0
    assert sl.load_image(path, "rgba")[[0, 3], [0, 3], 3].tolist() == [1, 0]


def test_hidden_colour_does_not_bleed_into_resized_rgba(tmp_path):
    pixels = np.zeros((2, 2, 4), np.uint8)
    pixels[0, 0] = (200, 100, 50, 255)
    resized = sl.load_image(save(tmp_path / "a.png", pixels), "rgba", size=(1, 1), dtype="uint8")
    assert resized.ravel().tolist() == [200, 100, 50, 64]


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_scaled_and_kept(tmp_path, extension, channels):
    levels = np.array([[0, 256, 257, 65535]], np.uint16)
    path = tmp_path / f"a.{extension}"
    cv2.imwrite(str(path), np.dstack([levels] * channels))
    np.testing.assert_allclose(sl.load_image(path, "grayscale")[..., 0], levels / 65535, atol=1e-7)
    assert sl.load_image(path, dtype="uint16")[..., 1].tolist() == levels.tolist()
    assert sl.load_image(path, dtype="uint8")[..., 2].tolist() == [[0, 1, 1, 255]]


@pytest.mark.parametrize(
    ("mode", "extension"),
    [
        ("1", "png"),
        ("1", "bmp"),
        ("P", "png"),
        ("P", "gif"),
        ("L", "jpg"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("RGB", "png"),
        ("RGB", "jpg"),
    ],
)
def test_any_mode_gives_what_a_viewer_shows(tmp_path, mode, extension):
    path = save(tmp_path / f"a.{extension}", Image.fromarray(RANDOM).convert(mode))
    shown = Image.open(path).convert("RGB")
    np.testing.assert_array_equal(sl.load_image(path, dtype="uint8"), shown)
    np.testing.assert_array_equal(sl.load_image(path, "grayscale", dtype="uint8")[..., 0], shown.convert("L"))


def test_value_range_and_uint16_of_eight_bits(tmp_path):
    path = save(tmp_path / "a.png", np.array([[0, 51, 255]], np.uint8))
    np.testing.assert_allclose(sl.load_image(path, "grayscale", value_range=(-1, 1)).ravel(), [-1, -0.6, 1], atol=1e-6)
    assert sl.load_image(path, "grayscale", dtype="uint16").ravel().tolist() == [0, 13107, 65535]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_and_its_switch(tmp_path, orientation, extension):
    exif = Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"a.{extension}", RANDOM, exif=exif)
    stored = Image.open(save(tmp_path / f"b.{extension}", RANDOM)).convert("RGB")
    np.testing.assert_array_equal(sl.load_image(path, dtype="uint8", exif=False), stored)
    stored.getexif()[274] = orientation
    np.testing.assert_array_equal(sl.load_image(path, dtype="uint8"), ImageOps.exif_transpose(stored))


def test_bad_or_huge_metadata_does_not_stop_the_pixels(tmp_path):
    limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "x" * 5_000_000, zip=True)
    png = save(tmp_path / "a.png", RANDOM, pnginfo=text, icc_profile=b"\0" * 3_000_000)
    np.testing.assert_array_equal(sl.load_image(png, dtype="uint8"), RANDOM)
    jpeg = save(tmp_path / "a.jpg", RANDOM, exif=b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01\x12")
    assert sl.load_image(jpeg).shape == RANDOM.shape
    assert limits == (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK)


def test_float_tiff_keeps_its_values(tmp_path):
    values = np.array([[-2.7, 790.6]], np.float32)
    path = save(tmp_path / "a.tif", values)
    np.testing.assert_array_equal(sl.load_image(path, "grayscale")[..., 0], values)
    with pytest.raises(sl.SampleError, match="uint8 would clip"):
        sl.load_image(path, dtype="uint8")


@pytest.mark.parametrize("extension", ["tif", "gif", "png"])
def test_several_pages_are_refused(tmp_path, extension):
    pages = [Image.new("L", (4, 4), level) for level in (0, 100, 200)]
    path = save(tmp_path / f"a.{extension}", pages[0], save_all=True, append_images=pages[1:])
    with pytest.raises(sl.SampleError, match="3 pages"):
        sl.load_image(path)


@pytest.mark.parametrize("size", [16, 15])
@pytest.mark.parametrize(("paper", "ink"), [(255, 0), (0, 255)])
def test_a_thin_line_survives_shrinking(tmp_path, size, paper, ink):
    for column in range(20, 25):
        pixels = np.full((64, 64), paper, np.uint8)
        pixels[:, column] = ink
        path = save(tmp_path / "a.png", pixels)
        strengths = {
            method: np.abs(sl.load_image(path, "grayscale", size=(size, size), resize=method) - paper / 255).max(1)
            for method in ("auto", "lines")
        }
        assert 0.1 < strengths["auto"].min() <= strengths["auto"].max() < 0.3
        assert (strengths["lines"] == 1).all()


@pytest.mark.parametrize("size", [(12, 18), (10, 25), (40, 50)])
def test_resizing_agrees_with_pillow(tmp_path, size):
    path = save(tmp_path / "a.png", RANDOM)
    expected = Image.fromarray(RANDOM).resize(size[::-1], Image.BOX if size == (12, 18) else Image.BILINEAR)
    assert np.abs(sl.load_image(path, size=size, dtype="uint8").astype(int) - np.asarray(expected)).max() <= 1


@pytest.mark.parametrize("file_format", ["BMP", "JPEG", "WEBP", "TIFF"])
def test_files_are_read_by_content(tmp_path, file_format):
    path = save(tmp_path / "a.PNG", RANDOM, format=file_format)
    np.testing.assert_array_equal(sl.load_image(path, dtype="uint8"), Image.open(path))


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "BMP", "WEBP", "TIFF", "GIF"])
def test_a_cut_off_file_is_always_an_error(tmp_path, file_format):
    whole = io.BytesIO()
    Image.fromarray(RANDOM).save(whole, file_format)
    path = tmp_path / "a.png"
    for length in np.linspace(0, len(whole.getvalue()) * 0.9, 25).astype(int):
        path.write_bytes(whole.getvalue()[:length])
        with pytest.raises(sl.SampleError, match=r"a\.png"):
            sl.load_image(path)


def test_a_flipped_bit_in_a_png_is_an_error(tmp_path):
    data = bytearray(imagecodecs.png_encode(RANDOM, level=0))
    data[len(data) // 2] ^= 1
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(sl.SampleError, match="wrong checksum"):
        sl.load_image(tmp_path / "a.png")


@pytest.mark.parametrize("extension", ["png", "jpg", "bmp"])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    save(path, RANDOM)
    data = bytearray(path.read_bytes())
    if extension == "png":
        data[16:24] = struct.pack(">II", 60000, 60000)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    elif extension == "jpg":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60000, 60000)
    else:
        data[18:26] = struct.pack("<II", 60000, 60000)
    path.write_bytes(data)
    with pytest.raises(sl.SampleError, match="past the limit of 150,000,000"):
        sl.load_image(path)


def test_pad_and_crop_keep_proportions(tmp_path):
    pixels = np.zeros((100, 200), np.uint8)
    pixels[:, :50] = 100
    path = save(tmp_path / "a.png", pixels)
    stretched, padded, cropped = (
        sl.load_image(path, "grayscale", size=(64, 64), dtype="uint8", fit=fit, background="white")[..., 0]
        for fit in ("stretch", "pad", "crop")
    )
    assert stretched[0, 5] == 100
    assert padded[:, 5].tolist() == [255] * 16 + [100] * 32 + [255] * 16
    assert (cropped == 0).all()
    mask = one_field(sl.Mask("Mask", ids={0: 0, 100: 100}, ignore_id=-1), path, size=(64, 64), fit="pad")
    assert mask[0, :, 5, 0].tolist() == [-1] * 16 + [100] * 32 + [-1] * 16


def test_halves_of_a_side_by_side_picture(tmp_path, make_sequence):
    df = pd.DataFrame({"Pair": [save(tmp_path / "a.png", RANDOM)]})
    left, right = (sl.Image("Pair", dtype="uint8", part=part, name=part) for part in ("left", "right"))
    inputs, targets = make_sequence(df, inputs=left, targets=right)[0]
    np.testing.assert_array_equal(np.hstack([inputs[0], targets[0]]), RANDOM)


@pytest.mark.parametrize(("mode", "options"), [("P", {}), ("P", {"bits": 4}), ("L", {}), ("RGB", {}), ("I;16", {})])
def test_a_mask_keeps_its_ids(tmp_path, mode, options):
    ids = np.random.default_rng(0).choice([0, 3, 9], (20, 20)).astype(np.uint8)
    image = Image.fromarray(ids.astype(np.uint16)) if mode == "I;16" else Image.fromarray(ids).convert(mode)
    if mode == "P":
        image.putpalette(RANDOM.tobytes()[:48])
    path = save(tmp_path / "a.png", image, **options)
    np.testing.assert_array_equal(one_field(sl.Mask("Mask"), path), ids[None, ..., None].astype(np.int32), strict=True)
    assert set(one_field(sl.Mask("Mask"), path, size=(13, 31)).ravel()) == {0, 3, 9}


def test_mask_values_and_colours_are_mapped_on_request(tmp_path):
    gray = save(tmp_path / "gray.png", np.array([[0, 206, 210]], np.uint8))
    assert one_field(sl.Mask("M"), gray).ravel().tolist() == [0, 206, 210]
    assert one_field(sl.Mask("M", ids={0: 0, 206: 1, 210: 2}), gray).ravel().tolist() == [0, 1, 2]
    assert one_field(sl.Mask("M", threshold=127), gray).ravel().tolist() == [0, 1, 1]
    with pytest.raises(sl.SampleError, match="holds 210, which"):
        one_field(sl.Mask("M", ids={0: 0, 206: 1}), gray)

    painted = save(tmp_path / "rgb.png", np.array([[[255, 0, 0], [0, 0, 9]]], np.uint8))
    assert one_field(sl.Mask("M", ids={(255, 0, 0): 7, (0, 0, 9): 300}), painted).ravel().tolist() == [7, 300]
    with pytest.raises(sl.SampleError, match=r"\(0, 0, 9\), \(255, 0, 0\)"):
        one_field(sl.Mask("M"), painted)
    assert one_field(sl.Mask("M"), save(tmp_path / "bits.png", np.array([[False, True]]))).ravel().tolist() == [0, 1]


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_a_threshold_applies_to_the_gray_that_a_viewer_shows(tmp_path, mode):
    image = Image.fromarray(np.array([[255, 0, 255]], np.uint8))
    path = save(tmp_path / "a.png", image.quantize(2) if mode == "P" else image.convert(mode))
    assert one_field(sl.Mask("M", threshold=127), path).ravel().tolist() == [1, 0, 1]


def test_image_and_mask_share_pixel_centres(tmp_path):
    pixels = np.zeros((64, 64), np.uint8)
    pixels[9:27, 21:43] = 255
    path = save(tmp_path / "a.png", pixels)
    centres = []
    for field in (sl.Image("A", "grayscale"), sl.Mask("A")):
        small = one_field(field, path, size=(16, 16))[0, ..., 0]
        centres.append([(small * position).sum() / small.sum() for position in np.indices(small.shape)])
    np.testing.assert_allclose(centres[0], centres[1], atol=0.2)
    np.testing.assert_allclose(centres[0], [4, 7.5], atol=0.05)


def test_differing_sizes_name_both_files(tmp_path):
    paths = save(tmp_path / "big.png", RANDOM), save(tmp_path / "small.png", RANDOM[:10])
    with pytest.raises(sl.SampleError, match=r"Row 1.*small\.png is 10×36, but .*big\.png in row 0 is 24×36.*size="):
        one_field(sl.Image("A"), *paths)
