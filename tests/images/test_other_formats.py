import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import OpenEXR
import pandas as pd
import pytest
from painted import save
from PIL import Image, ImageFile

import seqloader as sl
from seqloader.images import decode, png

VALUES = np.random.default_rng(0).random((20, 24, 3), np.float32)
RGB = (VALUES * 255).astype(np.uint8)


@pytest.fixture
def written(tmp_path):
    def write(data):
        (tmp_path / "picture").write_bytes(data)
        return str(tmp_path / "picture")

    return write


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def exr(path, channels, **header):
    channels = {name: np.ascontiguousarray(values) for name, values in channels.items()}
    OpenEXR.File({"type": OpenEXR.scanlineimage, **header}, channels).write(str(path))
    return path


def mask(path):
    return sl.DataSequence(pd.DataFrame({"M": [path]}), 1, "val", inputs=sl.Mask("M"), targets=None)[0][0].ravel()


@pytest.mark.parametrize("array", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">f8")])
def test_npy_of_any_layout(written, array):
    np.testing.assert_array_equal(sl.load_image(written(npy(array))), VALUES)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(np.array([[{}]])), "array of object"),
        (npy(np.zeros(4)), r"shape \(4,\)"),
        (npy(VALUES)[:-1], "cut off"),
        (npy(VALUES)[:30], "cut off"),
        (npy(VALUES).replace(b"shape", b"sh\0pe"), "damaged"),
        (npy(VALUES).replace(b"(20, 24, 3), }    ", b"(20000, 24000), } "), "cut off"),
        (npy(VALUES).replace(b"(20, 24, 3), }" + b" " * 12, b"(2000000000, 240000000), }"), "damaged"),
        (npy(np.moveaxis(VALUES, 2, 0)), "moveaxis"),
        (npy(VALUES[..., :2]), '2 bands.*"bands"'),
        (npy(np.dstack([VALUES, VALUES[..., 0] * 3])), '4 bands.*"bands"'),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99), "HEIC"),
        (bytes(128) + b"DICM" + bytes(99), "DICOM"),
        (png.SIGNATURE + png.chunk(b"CgBI", bytes(4)) + png.chunk(b"IHDR", bytes(13)), "Apple's own"),
        (png.SIGNATURE + bytes(1 << 20), "cut off"),
        (b"\xff\xd8\xff" + bytes(1 << 20), "cut off"),
        (b"P5 2 2 255\n\0\0\0", "cut off"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_errors_name_the_cause(written, data, message):
    with pytest.raises(sl.SampleError, match=message):
        sl.load_image(written(data))


def test_wide_ids_are_kept_or_refused(written):
    assert mask(written(npy(np.array([[-1, 70000]])))).tolist() == [-1, 70000]
    assert mask(written(npy(np.array([[False, True]])))).tolist() == [0, 1]
    with pytest.raises(sl.SampleError, match="do not fit int32"):
        mask(written(npy(np.array([[1 << 40]]))))


def test_any_suffix_fits_npy_only_where_there_is_no_other_picture(tmp_path):
    for folder in ("photos", "depths"):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a.npy", VALUES)
    save(tmp_path / "photos" / "a.png", RGB)
    df = sl.build_manifest(tmp_path, {"Photo": "photos/{Name}.*", "Depth": "depths/{Name}.*"}, strict=True)
    assert (df.Photo[0][-4:], df.Depth[0][-4:]) == (".png", ".npy")


def test_exr_gives_rgb_in_order_and_other_channels_as_bands(tmp_path):
    colors = dict(zip("RGB", np.moveaxis(VALUES, 2, 0), strict=True))
    np.testing.assert_array_equal(sl.load_image(exr(tmp_path / "a.exr", colors)), VALUES)
    path = exr(tmp_path / "b.exr", {"Z": VALUES[..., 0] * 99, **colors})
    np.testing.assert_array_equal(sl.load_image(path, "bands"), np.dstack([VALUES, VALUES[..., 0] * 99]))
    with pytest.raises(sl.SampleError, match="4 bands"):
        sl.load_image(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(sl.SampleError, match="cut off"):
        sl.load_image(path, "bands")


def test_exr_lies_in_its_display_window(tmp_path):
    windows = {"dataWindow": np.int32([(1, 0), (2, 0)]), "displayWindow": np.int32([(0, 0), (3, 1)])}
    header = {name: tuple(corners) for name, corners in windows.items()}
    path = exr(tmp_path / "a.exr", {"Z": np.float16([[5, 6]])}, **header)
    assert sl.load_image(path, "grayscale")[..., 0].tolist() == [[0, 5, 6, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize("data", [b"P5 3 1 3\n\0\1\3", b"P2\n# ids\n3 1\n3\n0 1 3"])
def test_pgm_keeps_its_ids_and_reaches_white(written, data):
    assert mask(written(data)).tolist() == [0, 1, 3]
    assert sl.load_image(written(data), "grayscale", dtype="uint8").ravel().tolist() == [0, 85, 255]


def test_deep_colour_keeps_its_bits(written):
    deep = (VALUES * 65535).astype(np.uint16)
    for data in (b"P6 24 20 65535\n" + deep.astype(">u2").tobytes(), imagecodecs.jpeg2k_encode(deep, level=0)):
        np.testing.assert_array_equal(sl.load_image(written(data), dtype="uint16"), deep)


@pytest.mark.parametrize("file_format", ["BMP", "GIF", "TGA", "PPM", "TIFF", "JPEG2000", "WEBP"])
def test_pillows_leniency_does_not_let_a_cut_off_file_pass(written, monkeypatch, file_format):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, file_format)
    np.testing.assert_array_equal(
        sl.load_image(written(file.getvalue()), dtype="uint8"), Image.open(file).convert("RGB")
    )
    with pytest.raises(sl.SampleError):
        sl.load_image(written(file.getvalue()[:-100]))


@pytest.mark.parametrize(("depth", "color", "interlaced", "length"), [(8, 0, 1, 4), (1, 0, 1, 4), (16, 3, 0, 136)])
def test_an_impossible_png_is_damaged(written, depth, color, interlaced, length):
    header = struct.pack(">IIBBxxB", 8, 8, depth, color, interlaced)
    chunks = {b"IHDR": header, b"PLTE": bytes(768), b"IDAT": zlib.compress(bytes(length)), b"IEND": b""}
    with pytest.raises(sl.SampleError, match="damaged"):
        sl.load_image(written(png.SIGNATURE + b"".join(png.chunk(*item) for item in chunks.items())))


def test_a_users_array_cannot_be_written_through():
    array = RGB.copy()
    assert not decode(array).pixels.flags.writeable
    assert array.flags.writeable


def test_threads_may_share_a_lazily_opened_image(tmp_path):
    with Image.open(save(tmp_path / "a.png", RGB)) as image, ThreadPoolExecutor(4) as pool:
        for decoded in pool.map(decode, [image] * 8):
            np.testing.assert_array_equal(decoded.pixels, RGB)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_lazily_opened_image_survives_a_fork(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    with Image.open(save(tmp_path / "a.png", pixels)) as image:
        if (child := os.fork()) == 0:
            is_right = False
            try:
                is_right = np.array_equal(sl.load_image(image, dtype="uint8"), pixels)
            finally:
                os._exit(not is_right)
        assert os.waitpid(child, 0)[1] == 0
        np.testing.assert_array_equal(sl.load_image(image, dtype="uint8"), pixels)


@pytest.mark.parametrize(
    "names",
    [
        ["Vector.X", "Vector.Y", "Vector.Z", "Vector.W"],
        ["UV.U", "UV.V", "UV.A"],
        ["X", "Y", "Z", "A"],
        ["R", "G", "B", "A", "Z"],
        ["Y", "A", "Z"],
        ["Y", "U", "V"],
        ["red", "green", "blue", "alpha"],
        ["albedo_r", "albedo_g", "albedo_b", "normal_x", "normal_y", "normal_z"],
        ["band2", "band10"],
    ],
    ids="".join,
)
def test_exr_channels_come_in_the_order_of_their_meaning(tmp_path, names):
    path = exr(tmp_path / "a.exr", {name: np.float32([[number]]) for number, name in enumerate(names)})
    assert sl.load_image(path, "bands").ravel().tolist() == list(range(len(names)))


@pytest.mark.parametrize(
    ("bits", "grays", "compression", "row"),
    [
        (1, [0, 255], 0, b"\x50\0\0\0"),
        (4, [0, 255], 0, b"\x01\x01\0\0"),
        (4, range(16), 0, b"\x01\x01\0\0"),
        (8, [0, 255], 0, b"\0\1\0\1"),
        (8, range(256), 0, b"\0\1\0\1"),
        (8, [0, 255], 1, b"\0\4\0\1\0\1\0\1"),
    ],
)
def test_a_bmp_with_a_gray_palette(written, bits, grays, compression, row):
    header = struct.pack("<IiiHHI12xI4x", 40, 4, 1, 1, bits, compression, len(grays))
    header += b"".join(bytes([gray, gray, gray, 0]) for gray in grays)
    path = written(b"BM" + struct.pack("<I4xI", 14 + len(header) + len(row), 14 + len(header)) + header + row)
    assert mask(path).tolist() == [0, 1, 0, 1]
    assert sl.load_image(path, "grayscale", dtype="uint8").ravel().tolist() == [0, grays[1]] * 2


@pytest.mark.parametrize("shape", [(8, 8, 1), (8, 8, 3)])
@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (12, True), (16, True)])
def test_a_deep_jpeg_is_scaled_by_its_depth(written, shape, bits, lossless):
    values = np.full(shape, 3000, np.uint16)
    stated = bits if lossless else None  # A lossy one has 12, which older encoders refuse to be told.
    path = written(imagecodecs.jpeg8_encode(values, level=100, bitspersample=stated, lossless=lossless))
    np.testing.assert_allclose(sl.load_image(path, size=2, resize="fast"), 3000 / (2**bits - 1), atol=1e-4)


def saved(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


@pytest.mark.parametrize("side", [2000, 12000])
@pytest.mark.parametrize(("mode", "progressive"), [("L", False), ("RGB", True), ("CMYK", False)])
def test_a_jpeg_cannot_claim_more_pixels_than_its_bytes_hold(mode, progressive, side):
    data = saved(Image.new(mode, (1000, 1000)), "JPEG", progressive=progressive, optimize=True)
    assert sl.load_image(data, size=4).shape == (4, 4, 3)
    data = saved(Image.new(mode, (17, 19)), "JPEG", progressive=progressive)
    with pytest.raises(sl.SampleError, match=f"cannot hold the {side:,}×{side:,} pixels"):
        sl.load_image(data.replace(struct.pack(">HH", 19, 17), struct.pack(">HH", side, side)))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(("file_format", "layout"), [("GIF", "<HH"), ("BMP", "<II"), ("JPEG2000", ">II")])
def test_a_tiny_file_cannot_claim_a_huge_picture(file_format, layout):
    data = saved(Image.new("RGB", (17, 19)), file_format)
    with pytest.raises(sl.SampleError, match="cannot hold the 12,000×12,000 pixels"):
        sl.load_image(data.replace(struct.pack(layout, 17, 19), struct.pack(layout, 12000, 12000)))


def test_an_exr_cannot_claim_a_huge_display_window(tmp_path):
    path = exr(tmp_path / "a.exr", {"Z": np.float32([[5]])}, displayWindow=tuple(np.int32([(0, 0), (11999, 11999)])))
    with pytest.raises(sl.SampleError, match="cannot hold"):
        sl.load_image(path)


def test_a_png_with_a_chunk_before_its_header_loads(written):
    data = saved(Image.new("L", (8, 8), 9), "PNG")
    path = written(png.SIGNATURE + png.chunk(b"tEXt", b"a\0b") + data[len(png.SIGNATURE) :])
    assert (sl.load_image(path, "grayscale", dtype="uint8") == 9).all()
