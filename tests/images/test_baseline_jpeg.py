"""The loop for reduced JPEG files gives what libjpeg gives, and leaves to it all that is unusual or damaged."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

import seqloader as sl
from seqloader.images import kernels

SAMPLINGS = {"444": 0x111111, "422": 0x211111, "440": 0x121111, "420": 0x221111, "411": 0x411111}


def photo(height=131, width=205, seed=0):
    """Patches of colour under noise that grows downwards, so that blocks are empty, full and all between."""
    rng = np.random.default_rng(seed)
    patches = cv2.resize(rng.integers(0, 256, (9, 11, 3), np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    noise = rng.normal(size=patches.shape) * np.linspace(0, 60, height)[:, None, None]
    return np.clip(patches + noise, 0, 255).astype(np.uint8)


def jpeg(pixels, sampling="420", **options):
    options["sampling_factor"] = SAMPLINGS[sampling]
    flags = [each for name, value in options.items() for each in (getattr(cv2, f"IMWRITE_JPEG_{name.upper()}"), value)]
    return cv2.imencode(".jpg", pixels, flags)[1].tobytes()


def saved_by_pillow(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **options)
    return file.getvalue()


def load(data, size=16):
    """At a quarter of the size for 16, and at an eighth for 8."""
    return sl.load_image(data, size=size, dtype="uint8", resize="fast").astype(int)


def load_with_libjpeg(data, size=16):
    kernels.load()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "loops", None)
        return load(data, size)


def load_without_libjpeg(data, size=16):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(cv2, "imdecode")
        return load(data, size)


def assert_alike(data, size=16):
    difference = np.abs(load_without_libjpeg(data, size) - load_with_libjpeg(data, size))
    assert difference.max() <= 2
    assert difference.mean() < 0.5


@pytest.mark.parametrize("sampling", ["444", "422", "440", "420"])
@pytest.mark.parametrize("quality", [5, 75, 100])
@pytest.mark.parametrize("size", [8, 16])
def test_each_subsampling_and_quality(sampling, quality, size):
    # Chroma that is halved on one side is smooth here, because libjpeg reduces it further and then enlarges it again.
    pixels = photo()
    if sampling in ("422", "440"):
        pixels = pixels[..., :1] // 2 + np.linspace((0, 60, 90), (40, 30, 120), pixels.shape[1]).astype(np.uint8)
    assert_alike(jpeg(pixels, sampling, quality=quality), size)


@pytest.mark.parametrize("sampling", ["444", "422", "440", "420"])
@pytest.mark.parametrize("size", [8, 16])
def test_colours_lie_where_they_do_in_the_full_picture(sampling, size):
    data = jpeg(photo(128, 192) // 2 + 64, sampling)
    full = sl.load_image(data, size=size, dtype="uint8")
    assert np.abs(load_without_libjpeg(data, size) - full).mean() < 1


@pytest.mark.parametrize("seed", range(30))
def test_any_size_tables_and_restart_interval(seed):
    rng = np.random.default_rng(seed)
    pixels = photo(*rng.integers(128, 200, 2), seed)
    if seed % 3 == 0:
        pixels = pixels[..., 0]
    options = {"quality": int(rng.integers(20, 101)), "optimize": seed % 2}
    assert_alike(jpeg(pixels, rst_interval=int(rng.choice([0, 1, 7, 13, 5000])), **options))


def test_files_as_other_programs_save_them():
    plain = jpeg(photo())
    thumbnail = jpeg(photo(16, 16))
    with_thumbnail = plain[:2] + b"\xff\xe2" + (len(thumbnail) + 2).to_bytes(2) + thumbnail + plain[2:]
    wide_quantization = saved_by_pillow(photo(), qtables=[[9] * 20 + [300] * 44] * 2)
    gray_with_subsampling = saved_by_pillow(photo()[..., 0], subsampling=2)
    for data in (with_thumbnail, plain + thumbnail, wide_quantization, gray_with_subsampling):
        assert_alike(data)


def test_unusual_files_are_left_to_libjpeg():
    plain = jpeg(photo())
    as_rgb = saved_by_pillow(photo(), keep_rgb=True)
    padded_before_its_end = plain[:-2] + b"\0\0\xff\xff\xd9"
    for data in (jpeg(photo(), "411"), jpeg(photo(), progressive=1), as_rgb, padded_before_its_end):
        np.testing.assert_array_equal(load(data), load_with_libjpeg(data))


def outcome(loader, data):
    try:
        return loader(data)
    except sl.SampleError as error:
        return str(error)


@pytest.mark.parametrize("restart_interval", [0, 3])
@pytest.mark.parametrize("part", ["header", "scan"])
def test_damage_ends_as_it_does_with_libjpeg(part, restart_interval):
    rng = np.random.default_rng(0)
    sound = jpeg(photo(), quality=60, optimize=1, rst_interval=restart_interval)
    scan = sound.index(b"\xff\xda") + 14
    first, last = {"header": (3, scan), "scan": (scan, len(sound) - 2)}[part]
    for _ in range(150):
        place, removed, added = rng.integers(first, last), *rng.choice([(1, 1), (1, 1), (9, 0), (0, 2)])
        data = sound[:place] + rng.bytes(added) + sound[place + removed :]
        ours, theirs = outcome(load, data), outcome(load_with_libjpeg, data)
        if isinstance(theirs, str):
            assert ours == theirs
        else:
            assert np.median(np.abs(ours - theirs)) <= 1
