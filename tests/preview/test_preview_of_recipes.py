"""`show()` and the summary with normalised values, points, views, patches, native sizes and a `batch_transform`."""

import numpy as np
import pandas as pd
import pytest
from painted import random_manifest

import seqloader as sl

GREEN, MAGENTA = (0, 230, 60), (255, 0, 255)


def where(picture, color):
    return np.argwhere((np.asarray(picture) == color).all(axis=2))


def test_normalised_pictures_and_one_hot_masks_look_like_plain_ones(tmp_path):
    df = random_manifest(tmp_path, 2)

    def shown(image, mask):
        sequence = sl.DataSequence(df, 2, "val", inputs=sl.Image("Model", **image), targets=sl.Mask("Mask", **mask))
        return sequence.show(model=lambda _: sequence[0][1])

    normalised = {"mean": (0.4, 0.5, 0.6), "std": (0.1, 0.2, 0.3)}
    assert shown(normalised, {"one_hot": 5}) == shown({}, {})


def test_points_lie_on_their_spot_in_each_view():
    pictures, spots = np.zeros((2, 24, 32, 3), np.uint8), [[[5, 18]], [[25, 6]]]
    for picture, [[x, y]] in zip(pictures, spots, strict=True):
        picture[y - 2 : y + 3, x - 2 : x + 3] = (200, 0, 0)
    df = pd.DataFrame({"Model": list(pictures), "Spot": spots, "Name": "part"})
    points = sl.Points("Spot", max_count=2)
    sequence = sl.DataSequence(df, 2, "val", targets=points, views=sl.Views(2))
    picture = sequence.show(count=1, model=lambda _: sequence[0][1][:1])
    second_view = 112 + 192
    for color in (GREEN, MAGENTA):
        marks, red = where(picture, color), where(picture, (200, 0, 0))
        for side in (np.less, np.greater):
            centres = [pixels[side(pixels[:, 1], second_view)].mean(axis=0) for pixels in (marks, red)]
            np.testing.assert_allclose(*centres, atol=1.5)


def test_every_view_is_drawn(df):
    parts = df[40:44].assign(Class="class0", Name="part")
    label = sl.Label("Class", classes=["class0"], view="all")
    sequence = sl.DataSequence(parts, 1, "val", views=sl.Views(3), targets=(sl.Image("Wireframe", view=1), label))
    found = [where(sequence.show(), (level,) * 3) for level in (40, 41, 42, 255 - 41)]
    places = [(np.median(pixels - (0, 112), axis=0) // 198).tolist() for pixels in found]
    assert places == [[0, 0], [0, 1], [1, 0], [2, 0]]
    assert "(1, 3, 8, 8, 3) float32" in repr(sequence) and "(1, 8, 8, 3) float32" in repr(sequence)


def test_the_summary_of_native_sizes_and_of_patches(df):
    targets = sl.Image("Wireframe", "grayscale", size=4)
    native = repr(sl.DataSequence(df, 2, size="native", pad_to_multiple=16, targets=targets))
    assert "(2, None, None, 3)" in native and "(2, 4, 4, 1)" in native and "multiple of 16" in native
    patches = repr(sl.DataSequence(df, 2, patches=sl.Patches(4, per_image=3)))
    assert "48 rows in 72 batches" in patches and "Patches(" in patches and "(2, 4, 4, 3)" in patches


def test_the_model_gets_the_finished_batch_and_the_eye_the_one_before(df):
    def invert(batch, rng):
        return [1 - batch[0], batch[1]]

    plain, changed = (sl.DataSequence(df[40:], 2, "val", batch_transform=finish) for finish in (None, invert))
    assert changed.show() == plain.show()
    assert changed.show(model=lambda x: x[..., :1]) == plain.show(model=lambda x: 1 - x[..., :1])
    assert "before the batch_transform" in repr(changed)
    with pytest.raises(sl.ConfigError, match="a row for each"):
        plain.show(model=lambda x: x[:1])
