"""`show(rows=)`, and the error below a prediction."""

import numpy as np
import pandas as pd
import pytest

import seqloader as sl

MISSED, ADDED, MIXED_UP = (0, 90, 255), (230, 30, 30), (255, 180, 0)


def same(batch):
    return batch


def flat(level):
    return np.full((16, 16, 3), level, np.uint8)


@pytest.mark.parametrize("model", [None, same])
@pytest.mark.parametrize("reset", [False, True])
def test_rows_are_drawn_in_their_order_whatever_the_index(model, reset):
    df = pd.DataFrame({"Model": list(map(flat, [10, 30, 20, 40])), "Target": [flat(0)] * 4}, index=[0, 1, 0, 1])
    sequence = sl.DataSequence(df, 3, "train", targets=sl.Image("Target"), transform=sl.RandomCrop((4, 4)), seed=0)
    worst = sequence.scores(same).nsmallest(3, "psnr")
    sheet = sequence.show(rows=worst.reset_index(drop=True) if reset else worst, model=model)
    assert np.asarray(sheet)[100, 200::198, 0].tolist() == [40, 30, 20]
    with pytest.raises(sl.ConfigError, match="not in this sequence"):
        sequence.show(rows=worst.assign(Model="other.png"))


@pytest.mark.parametrize("kind", ["lines", "mask", "photo"])
def test_the_error_shows_what_was_missed_and_what_was_added(kind):
    target, guess = np.zeros((2, 48, 48, 1), np.uint8)
    thickness = 1 if kind == "lines" else 12
    target[6 : 6 + thickness] = guess[30 : 30 + thickness] = 255
    field = sl.Mask("Target") if kind == "mask" else sl.Image("Target", "grayscale")
    df = pd.DataFrame({"Guess": [guess], "Target": [target]})
    sequence = sl.DataSequence(df, 1, "val", inputs=sl.Image("Guess", "grayscale"), targets=field)
    error = np.asarray(sequence.show(rows=df, model=same))[6 + 3 * 198 :, 200]
    assert [tuple(error[4 * row + 2]) for row in (6, 24, 30)] == [MISSED, (255, 255, 255), ADDED]


def test_twelve_views_fit_on_a_screen():
    df = pd.DataFrame({"Model": list(map(flat, range(96))), "Name": np.arange(96) // 12, "Angle": np.arange(96) % 12})
    targets = sl.Image("Model", name="again")
    sequence = sl.DataSequence(df, 8, "val", targets=targets, views=sl.Views(12, group="Name", once=True))
    for sheet in (sequence.show(), sequence.show(rows=df[::12], model=same), sequence.show(count=1, model=same)):
        assert sheet.width <= 1920 and sheet.height <= 1080
        assert {(level,) * 3 for level in range(12)} <= {color for n, color in sheet.getcolors(1 << 24) if n > 2000}
