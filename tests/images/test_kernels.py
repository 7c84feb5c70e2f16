"""The compiled loops give the pixels of libpng, Pillow and NumPy."""

import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image
from processes import output_of

import seqloader as sl
from seqloader.images import resize

GRAY, RGB, GRAY_ALPHA, RGBA = 0, 2, 4, 6
CHANNELS = {GRAY: 1, RGB: 3, GRAY_ALPHA: 2, RGBA: 4}


def png_file(path, width, height, depth, color, stream):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, depth, color))
    pieces = [chunk(b"IDAT", stream[start : start + 100]) for start in range(0, len(stream), 100)]
    path.write_bytes(b"".join([b"\x89PNG\r\n\x1a\n", header, *pieces, chunk(b"IEND", b"")]))
    return path


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize("color", CHANNELS)
def test_every_row_filter_in_any_order_gives_libpngs_pixels(tmp_path, color, depth):
    rng = np.random.default_rng([color, depth])
    for _ in range(25):
        height, width = rng.integers(1, (40, 200))
        # Small differences make the ties that Paeth's predictor must break in one way.
        lines = rng.integers(0, rng.choice([2, 4, 256]), (height, 1 + width * CHANNELS[color] * depth // 8), np.uint8)
        lines *= rng.random(lines.shape) < rng.choice([0.003, 1])  # Flat stretches take a short cut.
        lines[:, 0] = rng.integers(0, 5, height)
        path = png_file(tmp_path / "a.png", width, height, depth, color, zlib.compress(lines))
        expected = imagecodecs.png_decode(path.read_bytes()).reshape(height, width, -1)
        mode, channels = {GRAY: ("grayscale", [0]), RGB: ("rgb", [0, 1, 2])}.get(color, ("rgba", [0, 1, 2, 3]))
        pixels = sl.load_image(path, mode, dtype=f"uint{depth}")
        np.testing.assert_array_equal(pixels[..., [0, 3] if color == GRAY_ALPHA else channels], expected, strict=True)


LINES = bytes([0, 1, 2, 3]) * 3


@pytest.mark.parametrize(
    "stream",
    [
        pytest.param(zlib.compress(LINES[:-1]), id="a byte short"),
        pytest.param(zlib.compress(LINES)[:-7], id="cut"),
        pytest.param(zlib.compress(LINES[:8] + bytes([5, 1, 2, 3])), id="unknown filter"),
        pytest.param(b"not deflate", id="not deflate"),
    ],
)
def test_a_bad_stream_under_good_checksums_is_an_error(tmp_path, stream):
    with pytest.raises(sl.SampleError, match=r"a\.png is damaged"):
        sl.load_image(png_file(tmp_path / "a.png", 3, 3, 8, GRAY, stream))


def test_bytes_after_the_last_row_are_ignored_as_viewers_do(tmp_path):
    path = png_file(tmp_path / "a.png", 3, 3, 8, GRAY, zlib.compress(LINES + bytes(50)))
    assert sl.load_image(path, "grayscale", dtype="uint8")[..., 0].tolist() == [[1, 2, 3]] * 3


def test_a_wrong_checksum_of_the_stream_is_an_error_wherever_it_falls(tmp_path):
    for width in range(8176, 8190):  # libpng reads 8,192 bytes at a time.
        stream = zlib.compress(bytes(1 + width), 0)
        with pytest.raises(sl.SampleError, match="is damaged"):
            sl.load_image(png_file(tmp_path / "a.png", width, 1, 8, GRAY, stream[:20] + b"x" + stream[21:]))


def test_an_understated_window_is_read_and_too_long_a_side_is_refused(tmp_path):
    row = np.random.default_rng(0).bytes(3000)
    stream = b"\x08\x1d" + zlib.compress((b"\0" + row) * 4)[2:]
    path = png_file(tmp_path / "a.png", 3000, 4, 8, GRAY, stream)
    assert sl.load_image(path, "grayscale", dtype="uint8").tobytes() == row * 4
    with pytest.raises(sl.SampleError, match="past the limit of 1,000,000"):
        sl.load_image(png_file(path, 1_000_001, 1, 8, GRAY, zlib.compress(bytes(1_000_002))))


@pytest.mark.parametrize("kind", ["gray", "rgb", "rgba", "uint16", "float32"])
def test_resizing_and_scaling_agree_with_pillow_to_a_level(tmp_path, kind):
    rng = np.random.default_rng(0)
    for _ in range(25):
        old, new = (tuple(rng.choice([1, 2, 3, 17, 40, 41, 150], 2).tolist()) for _ in range(2))
        pixels = rng.integers(0, 256, (*old, 4), np.uint8)
        pixels[..., 3] = 255
        gray = pixels[..., 0]
        stored = {"gray": gray, "rgb": pixels[..., :3], "rgba": pixels, "uint16": gray * np.uint16(257)}
        path = save(tmp_path / "a.tif", stored.get(kind, gray / np.float32(255)))
        mode = kind if kind.startswith("rgb") else "grayscale"
        resized = sl.load_image(path, mode, size=new, resize="bilinear", value_range=(-255, 255))
        by_pillow = np.asarray(Image.fromarray(pixels).resize(new[::-1], Image.BILINEAR))
        np.testing.assert_allclose((resized + 255) / 2, by_pillow[..., : resized.shape[2]], atol=1.01)


@pytest.mark.parametrize("fit", ["stretch", "crop"])
@pytest.mark.parametrize("mode", ["rgb", "grayscale"])
def test_halving_gives_opencvs_pixels(fit, mode):
    rng = np.random.default_rng(0)
    for height, width in [(1, 16), (1, 17), (3, 31), (7, 64), (20, 131)]:
        pixels = rng.integers(0, 256, (2 * height, 2 * width, 3), np.uint8)
        if mode == "grayscale":
            pixels = pixels[..., :1].copy()
        expected = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA).reshape(height, width, -1)
        if fit == "crop":
            pixels = np.pad(pixels, [(0, 0), (3, 3), (0, 0)])
        halved = sl.load_image(pixels, mode, size=(height, width), fit=fit, dtype="uint8")
        np.testing.assert_array_equal(halved, expected, strict=True)


@pytest.mark.parametrize("width", [1, 15, 17, 255, 256, 257, 271, 1001])
def test_floats_are_right_wherever_a_picture_starts_in_its_batch(width):
    pictures = np.random.default_rng(width).integers(0, 256, (17, 1, width, 1), np.uint8)
    df = pd.DataFrame({"Model": list(pictures), "Wireframe": list(pictures)})
    sequence = sl.DataSequence(df, 17, "val")
    np.testing.assert_array_equal(sequence[0][1], pictures / np.float32(255), strict=True)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_each_channel_keeps_its_mean_and_std_wherever_a_picture_starts_in_its_batch(channels):
    mean, std = np.arange(channels) / 8, 2.0 ** np.arange(channels)
    for width in (1, 7, 101, 343):
        pictures = np.random.default_rng(width).integers(0, 256, (17, 1, width, channels), np.uint8)
        field = sl.Image("Bands", "bands", mean=mean, std=std)
        sequence = sl.DataSequence(pd.DataFrame({"Bands": list(pictures)}), 17, "val", inputs=field, targets=None)
        np.testing.assert_allclose(sequence[0][0], (pictures / 255 - mean) / std, atol=1e-6)


def test_resizing_keeps_white_and_does_not_turn_infinity_into_nan(tmp_path):
    white = save(tmp_path / "a.png", np.full((700, 33), 255, np.uint8))
    assert (sl.load_image(white, size=(3, 50)) == 1).all()
    depths = np.ones((30, 30), np.float32)
    depths[:10] = np.inf
    resized = sl.load_image(save(tmp_path / "a.tif", depths), "grayscale", size=(7, 45))
    assert set(resized.ravel().tolist()) == {1, np.inf}


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_floats_of_any_width_can_be_resized(dtype):
    pixels = np.random.default_rng(0).random((9, 14, 3), np.float32)
    resized = resize(pixels.astype(dtype), (4, 5), "bilinear")
    assert resized.dtype == dtype
    np.testing.assert_allclose(resized, resize(pixels, (4, 5), "bilinear"), atol=1e-3)


HALVE = """
    import sys
    import warnings

    import numpy as np
    import seqloader as sl

    warnings.simplefilter("error")
    sys.stderr = sys.stdout
    for dtype in sys.argv[1:]:
        halved = sl.load_image(np.uint8([[0, 10] * 256, [20, 50] * 256]), "grayscale", size=(1, 256), dtype=dtype)
    print(halved.max())
"""
NOTICE = "seqloader: compiling its loops for this machine, which takes a few seconds"


def halve_in_new_process(cache):
    return output_of(HALVE, "uint8", environment={"NUMBA_CACHE_DIR": str(cache)}).splitlines()


@pytest.mark.slow
def test_a_compiled_loop_is_kept_and_is_made_again_if_it_is_damaged(tmp_path):
    assert halve_in_new_process(tmp_path) == [NOTICE, "20"]
    (kept,) = tmp_path.rglob("*.nbc")
    written_at = kept.stat().st_mtime_ns
    assert halve_in_new_process(tmp_path) == ["20"]
    assert kept.stat().st_mtime_ns == written_at
    code = kept.read_bytes()
    damaged = code[: len(code) // 8] + bytes(512) + code[len(code) // 8 + 512 :]
    kept.write_bytes(damaged)
    assert halve_in_new_process(tmp_path) == [NOTICE, "20"]
    assert kept.read_bytes() != damaged


@pytest.mark.slow
def test_compiling_is_announced_once_for_all_loops_and_on_stderr(tmp_path, capfd):
    script = HALVE.replace("sys.stderr = sys.stdout", "")
    assert output_of(script, "float32", "uint8", environment={"NUMBA_CACHE_DIR": str(tmp_path)}) == "20\n"
    assert len(list(tmp_path.rglob("*.nbc"))) > 1
    assert capfd.readouterr().err.splitlines() == [NOTICE]
