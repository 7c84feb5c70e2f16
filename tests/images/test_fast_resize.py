"""resize="fast" decodes less of a JPEG, and must still show what "auto" shows, in the same place."""

import io
import struct

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl


def waves(height, width):
    """Smooth, yet steep enough that a shift by one of its pixels shows."""
    y, x = np.mgrid[:height, :width]
    return (128 + 100 * np.dstack([np.sin(y / 19), np.sin(x / 19), np.sin((x + y) / 31)])).astype(np.uint8)


def jpeg(pixels, mode="RGB", orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", quality=97, subsampling=0, exif=exif, **options)
    return file.getvalue()


def difference(data, *arguments, **settings):
    fast, auto = (sl.load_image(data, *arguments, dtype="uint8", resize=how, **settings) for how in ("fast", "auto"))
    assert fast.shape == auto.shape
    return np.abs(fast.astype(int) - auto)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("part", [None, "left", "right"])
def test_it_lies_where_the_full_picture_does(orientation, fit, part):
    data = jpeg(waves(602, 842), orientation=orientation)
    for exif in (True, False):
        assert 0 < difference(data, size=(24, 32), fit=fit, part=part, exif=exif, background="white").mean() < 0.9


@pytest.mark.parametrize("color_mode", ["rgb", "grayscale", "rgba", "bands"])
@pytest.mark.parametrize("kind", [{"mode": "L"}, {"progressive": True}, {"mode": "CMYK"}])
def test_every_kind_of_jpeg_in_every_colour_mode(kind, color_mode):
    if color_mode == "bands" and kind.get("mode") == "L":
        kind = {}  # One band takes the nearest pixel by default, so there is nothing to compare with.
    assert difference(jpeg(waves(601, 843), **kind), color_mode, size=(24, 32)).mean() < 0.9


@pytest.mark.parametrize(("side", "scale"), [(127, 1), (128, 2), (248, 2), (256, 4), (504, 4), (512, 8), (1024, 8)])
def test_the_scale_leaves_twice_the_size(side, scale):
    data = jpeg(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8))
    drafted = Image.open(io.BytesIO(data))
    drafted.draft("RGB", (side // scale, side // scale))
    expected = sl.load_image(np.asarray(drafted), size=32, dtype="uint8")
    difference = np.abs(sl.load_image(data, size=32, dtype="uint8", resize="fast").astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.05


def test_one_half_does_not_bleed_into_the_other():
    pixels = np.zeros((600, 1208, 3), np.uint8)
    pixels[:, 604:] = 255
    for part in ("left", "right"):
        assert difference(jpeg(pixels), size=32, part=part).max() <= 2


def test_other_formats_and_full_sizes_are_as_auto():
    file = io.BytesIO()
    Image.fromarray(waves(256, 256)).save(file, "PNG")
    assert not difference(file.getvalue(), size=32).any()
    assert not difference(jpeg(waves(256, 256))).any()


def test_bad_files_get_the_same_errors():
    data = jpeg(waves(600, 801))
    frame = data.index(b"\xff\xc0")
    huge = data[: frame + 5] + b"\xf0\x00\xf0\x00" + data[frame + 9 :]
    for bad, part, cause in [(data[:-900], None, "cut off"), (huge, None, "past the limit"), (data, "left", "801")]:
        with pytest.raises(sl.SampleError, match=cause):
            sl.load_image(bad, size=32, resize="fast", part=part)


def resized(data, resize):
    return sl.load_image(data, size=16, resize=resize)


def cropped(data, resize):
    fields = {"inputs": sl.Image("Photo", resize=resize), "targets": None}
    return sl.DataSequence(pd.DataFrame({"Photo": [data]}), transform=sl.RandomResizedCrop(16), seed=0, **fields)[0]


def is_refused(load, data, resize):
    try:
        load(data, resize)
    except sl.SampleError:
        return True
    return False


@pytest.mark.parametrize("kind", [{}, {"mode": "L"}, {"progressive": True}])
@pytest.mark.parametrize(("load", "pillow_is_lenient"), [(resized, False), (resized, True), (cropped, False)])
def test_it_refuses_the_damaged_files_that_the_default_refuses(monkeypatch, kind, load, pillow_is_lenient):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", pillow_is_lenient)
    rng = np.random.default_rng(0)
    data = jpeg(rng.integers(0, 256, (128, 128, 3), np.uint8), **kind)
    verdicts = set()
    for place in rng.integers(1000, len(data) - 4, 40):
        damaged = data[:place] + bytes([rng.choice([3, 255]), rng.integers(256)]) + data[place + 2 :]
        verdicts.add((is_refused(load, damaged, "auto"), is_refused(load, damaged, "fast")))
    assert verdicts == {(True, True), (False, False)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("resize", ["auto", "fast"])
def test_a_damaged_exif_tag_neither_warns_nor_hides_the_orientation(resize):
    make_past_the_end, orientation = (0x010F, 2, 20, 9999), (0x0112, 3, 1, 6)
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIIHHIII", 8, 2, *make_past_the_end, *orientation, 0)
    pixels, file = waves(128, 256), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=97, subsampling=0, exif=exif)
    expected = sl.load_image(jpeg(pixels, orientation=6), size=16, resize=resize)
    np.testing.assert_array_equal(sl.load_image(file.getvalue(), size=16, resize=resize), expected)


def test_every_source_gives_the_same_pixels_and_points(tmp_path):
    data = jpeg(waves(601, 843), orientation=6)
    (tmp_path / "a.jpg").write_bytes(data)
    files = pd.DataFrame({"Photo": [str(tmp_path / "a.jpg")], "Spot": [[[300.0, 421.0]]]})
    photo = sl.Image("Photo", resize="fast")
    keywords = {"mode": "val", "size": 32, "inputs": photo, "targets": sl.Points("Spot")}
    sequences = [sl.DataSequence(files.assign(Photo=[data]), **keywords)]
    for cache in (None, "memory", tmp_path / "cache"):
        sequences.append(sl.DataSequence(files, cache=cache, **keywords))
    for codec in ("original", "zstd"):
        sl.write_shards(files, tmp_path / codec, size=32, fields=photo, codec=codec, progress=False)
        sequences.append(sl.TFRecordSequence(tmp_path / codec, **keywords))
    for sequence in sequences * 2:
        pixels, points = sequence[0]
        np.testing.assert_array_equal(pixels[0], sl.load_image(data, size=32, resize="fast"))
        np.testing.assert_allclose(points[0], [[15.5, 15.5]], atol=1e-4)


def test_fields_that_share_a_file_each_get_their_own_pixels():
    data = jpeg(waves(600, 840))
    settings = [{"resize": "fast", "size": 16}, {"size": 16}, {"resize": "fast", "size": 128}, {"resize": "fast"}]
    fields = tuple(sl.Image("Photo", name=f"field{number}", **own) for number, own in enumerate(settings))
    batch = sl.DataSequence(pd.DataFrame({"Photo": [data]}), inputs=fields[0], targets=fields[1:])[0]
    for pixels, own in zip([batch[0], *batch[1]], settings, strict=True):
        np.testing.assert_array_equal(pixels[0], sl.load_image(data, **own))
