import numpy as np
import pandas as pd
import PIL.Image
import pytest
from painted import save

import seqloader as sl

SHARP = np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (24, 36, 4))


def by_pillow(pixels, size):
    return np.atleast_3d(PIL.Image.fromarray(pixels).resize(size[::-1], PIL.Image.Resampling.BICUBIC))


@pytest.mark.parametrize("size", [(6, 9), (17, 50), (48, 72)])
@pytest.mark.parametrize(("mode", "channels"), [("grayscale", 0), ("rgb", slice(3)), ("rgba", slice(4))])
def test_bicubic_is_pillows(tmp_path, mode, channels, size):
    pixels = SHARP[..., channels].copy()
    resized = sl.load_image(save(tmp_path / "a.png", pixels), mode, size=size, resize="bicubic", dtype="uint8")
    np.testing.assert_array_equal(resized, by_pillow(pixels, size))


def test_16_bits_are_clipped_and_do_not_wrap_round(tmp_path):
    pixels = SHARP[..., 0].astype(np.uint16) * 257
    resized = sl.load_image(save(tmp_path / "a.png", pixels), "grayscale", size=50, resize="bicubic", dtype="uint16")
    np.testing.assert_allclose(resized, by_pillow(pixels.astype(np.float32), (50, 50)).clip(0, 65535), atol=0.5)


@pytest.mark.parametrize("how", [{"size": (8, 12)}, {"transform": sl.RandomResizedCrop((8, 12), (1, 1), (1.5, 1.5))}])
def test_every_source_and_a_resized_crop_use_it(make_sequence, tmp_path, how):
    pixels = SHARP[..., :3].copy()
    df = pd.DataFrame({"Model": [save(tmp_path / "a.png", pixels)]})
    (images,) = make_sequence(df, 1, inputs=sl.Image("Model", resize="bicubic", dtype="uint8"), targets=None, **how)[0]
    np.testing.assert_array_equal(images[0], by_pillow(pixels, (8, 12)))
