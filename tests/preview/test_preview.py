import numpy as np
import pandas as pd
import pytest
from painted import random_manifest, save
from PIL import ImageFont

import seqloader as sl

GREEN, MAGENTA = (0, 230, 60), (255, 0, 255)
MISSED, ADDED = (0, 90, 255), (230, 30, 30)


def colors_in(picture):
    return {color for count, color in picture.getcolors(1 << 24) if count > 2000}


def test_show_draws_inputs_targets_and_predictions(make_sequence, df):
    sequence = make_sequence(df[40:], 2, "val", inputs=sl.Image("Model", value_range=(-1, 1)))
    picture = sequence.show(1, model=lambda renders: np.full((2, 8, 8, 1), 0.4))
    assert {(level,) * 3 for level in (42, 43, 213, 212, 102)} <= colors_in(picture)
    assert (43, 43, 43) not in colors_in(sequence.show(1, count=1))
    assert picture._repr_png_().startswith(b"\x89PNG")


def test_an_overlay_puts_red_strokes_on_the_render(tmp_path):
    lines = np.full((8, 8), 255, np.uint8)
    lines[3] = 0
    paths = {"Model": save(tmp_path / "a.png", lines * 0 + 90), "Wireframe": save(tmp_path / "b.png", lines)}
    colors = colors_in(sl.DataSequence(pd.DataFrame([paths])).show(overlay=True))
    assert {(90, 90, 90), (230, 30, 30)} <= colors and (255, 255, 255) not in colors


def test_masks_and_their_predictions_share_colours(tmp_path):
    sequence = sl.DataSequence(random_manifest(tmp_path, 1), inputs=sl.Mask("Mask"), targets=sl.Mask("Mask", name="t"))
    predicted = sequence.show(model=lambda masks: np.eye(2)[masks[..., 0]])
    assert len(colors_in(predicted)) == 5  # The paper, two classes, and the white and gray of no error.
    assert predicted.height > sequence.show().height


def test_predicted_ids_keep_their_colours(tmp_path):
    df = pd.DataFrame({"Mask": [save(tmp_path / "a.png", np.arange(4, dtype=np.uint8).reshape(2, 2) + 2)]})
    sequence = sl.DataSequence(df, inputs=sl.Mask("Mask"), targets=sl.Mask("Mask", name="t"))
    assert sequence.show(model=lambda ids: ids) == sequence.show(model=lambda ids: np.eye(6)[ids[..., 0]])


def test_captions_take_any_name(df):
    def shown(name):
        return sl.DataSequence(df[:1].assign(Class=pd.Series([name], dtype=object))).show()

    assert shown("caf\udce9") != shown("caf")
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("no system font that is known to have these letters")
    assert shown("é") != shown("ö")


def test_a_sequence_summarises_itself_and_keeps_text_as_text(df):
    sequence = sl.DataSequence(df.rename(columns={"Id": "<b>"}), 10, targets=sl.Label("<b>"))
    for summary in (repr(sequence), sequence._repr_html_()):
        assert "48 rows in 5 batches of 10" in summary
        assert "(10, 8, 8, 3) float32" in summary and "(10,) int64" in summary
    assert "&lt;b&gt;" in sequence._repr_html_()
    assert "does not exist" in repr(sl.DataSequence(df.assign(Model="/nowhere/a.png")))


def test_each_band_is_drawn_over_its_own_range():
    depth = np.float32([[np.nan, 100, 300]])
    df = pd.DataFrame({"Bands": [np.dstack([depth, -depth, depth / 1000, depth, depth])]})
    sheet = np.asarray(sl.DataSequence(df, 1, inputs=sl.Image("Bands", "bands"), targets=None).show())
    assert sheet[30, 128::64].tolist() == [[0, 0, 0], [0, 255, 0], [255, 0, 255]]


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
