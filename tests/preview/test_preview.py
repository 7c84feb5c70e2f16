import numpy as np
import pandas as pd
import pytest
from painted import random_manifest, save
from PIL import ImageFont

import seqloader as sl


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
