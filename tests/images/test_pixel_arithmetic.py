"""The vector loops and OpenCV's arithmetic, against Pillow and plain NumPy, at sizes around a vector's width."""

import numpy as np
import PIL.Image
import pytest

import seqloader as sl

SIDES = [1, 2, 3, 4, 10, 11, 15, 16, 17, 31, 32, 33, 50, 97]


def pictures(channels, count=150):
    rng = np.random.default_rng(channels)
    for _ in range(count):
        yield rng.integers(0, 256, (*rng.choice(SIDES, 2), channels), np.uint8), tuple(rng.choice(SIDES, 2).tolist())


def in_pillow(pixels):
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


@pytest.mark.parametrize(("mode", "channels"), [("grayscale", 1), ("rgb", 3)])
@pytest.mark.parametrize(("method", "tolerance"), [("bilinear", 1), ("bicubic", 0)])
def test_any_size_is_resized_as_in_pillow(mode, channels, method, tolerance):
    for pixels, size in pictures(channels):
        expected = np.atleast_3d(in_pillow(pixels).resize(size[::-1], PIL.Image.Resampling[method.upper()]))
        resized = sl.load_image(pixels, mode, size=size, resize=method, dtype="uint8")
        assert np.abs(resized.astype(int) - expected).max() <= tolerance


def test_gray_is_pillows():
    for pixels, _ in pictures(3):
        gray = sl.load_image(pixels, "grayscale", dtype="uint8")
        np.testing.assert_array_equal(gray[..., 0], in_pillow(pixels).convert("L"))


@pytest.mark.parametrize(
    ("channels", "background", "dtype", "factor"),
    [(2, (90, 90, 90), "uint8", 1), (4, (255, 90, 0), "uint8", 1), (4, (255, 90, 0), "uint16", 257)],
)
def test_a_picture_on_a_background_is_rounded_once(channels, background, dtype, factor):
    for pixels, _ in pictures(channels):
        opacity = pixels[..., -1:] / 255
        expected = (pixels[..., :-1] * opacity + np.array(background) * (1 - opacity)) * factor
        picture = in_pillow(pixels) if dtype == "uint8" else pixels.astype(dtype) * factor
        shown = sl.load_image(picture, background=background, dtype=dtype)
        assert np.abs(shown - expected).max() <= 0.5 + factor / 10_000


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_noise_is_gaussian_independent_and_repeatable(dtype, white):
    def noise(seed, shape=(256, 255, 3)):
        gray = np.full(shape, white / 2).astype(dtype)
        noisy = sl.RandomNoise(0.1)({"x": gray}, np.random.default_rng(seed))["x"]
        assert (noisy.shape, noisy.dtype) == (shape, dtype)
        return (noisy.astype(float) - gray).ravel() / (0.1 * white)

    values = noise(0)
    np.testing.assert_array_equal(values, noise(0))
    for power, moment, tolerance in [(1, 0, 0.01), (2, 1, 0.015), (3, 0, 0.04), (4, 3, 0.1)]:
        assert np.mean(values**power) == pytest.approx(moment, abs=tolerance)
    for other in [noise(1), *(np.roll(values, lag) for lag in (1, 2, 3, 4, 255 * 3))]:
        assert abs(np.mean(values * other)) < 0.01
    for shape in [(1, 1, 1), (1, 1, 3), (4, 1, 1), (1, 4, 1)]:
        np.testing.assert_array_equal(noise(0, shape), values[: np.prod(shape)])
