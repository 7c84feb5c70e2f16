import warnings

import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image

import seqloader as sl

BLACK, RED, MAROON = (0, 0, 0), (255, 0, 0), (128, 0, 0)


def indexed(path, colors, **options):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette(np.ravel(colors).tolist())
    return save(path, image, **options)


def warnings_of(paths, inputs, targets=None, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sl.DataSequence(pd.DataFrame({"M": paths * 2}), 8, "val", inputs=inputs, targets=targets, **keywords)[0]
    return [str(warning.message) for warning in caught if warning.category is sl.SeqloaderWarning]


def test_one_colour_with_two_ids_warns_and_the_remedy_ends_it(tmp_path):
    first, swapped = indexed(tmp_path / "a.png", [BLACK, RED]), indexed(tmp_path / "b.png", [RED, BLACK])
    (message,) = warnings_of([first, swapped], sl.Mask("M"))
    assert "different ids" in message
    assert not warnings_of([first, swapped], sl.Mask("M", ids={BLACK: 0, RED: 1}))
    assert not warnings_of([first, indexed(tmp_path / "c.png", [BLACK, MAROON])], sl.Mask("M"))


def test_hidden_colours_warn(tmp_path):
    layer = save(tmp_path / "a.png", np.array([[(*BLACK, 0), (*RED, 255)]], np.uint8))
    with_palette = indexed(tmp_path / "b.png", [BLACK, RED], transparency=0)
    for path in (layer, with_palette):
        (message,) = warnings_of([path], sl.Mask("M", ids={BLACK: 1, RED: 2}))
        assert "transparent" in message
    assert not warnings_of([with_palette], sl.Mask("M"))


@pytest.mark.parametrize("cache", [None, "memory"])
def test_vocs_palette_warns_only_in_an_image_target(tmp_path, cache):
    voc, drawing = indexed(tmp_path / "a.png", [BLACK, MAROON]), indexed(tmp_path / "b.png", [BLACK, RED])
    (message,) = warnings_of([voc], sl.Noise(1), sl.Image("M"), cache=cache)
    assert "Mask('M')" in message
    assert not warnings_of([voc], sl.Image("M"), cache=cache)
    assert not warnings_of([drawing], sl.Noise(1), sl.Image("M"), cache=cache)
