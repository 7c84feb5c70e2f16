"""What a column means: found from a sample of rows, the same on every source, and never changed in silence."""

import threading
import time

import cv2
import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image

import seqloader as sl

BLACK, RED, MAROON = (0, 0, 0), (255, 0, 0), (128, 0, 0)
PHOTO = np.full((48, 48, 3), 90, np.uint8)


def disc(value=255, radius=12, centre=(22, 25)):
    return cv2.circle(np.zeros((48, 48), np.uint8), centre, radius, value, -1)


def frame(folder, targets, suffix="png"):
    paths = [save(folder / f"{row}.{suffix}", target) for row, target in enumerate(targets)]
    return pd.DataFrame({"Model": save(folder / "photo.png", PHOTO), "M": paths})


def targets_of(df, field, make=sl.DataSequence, **keywords):
    return np.concatenate([targets for _, targets in make(df, 50, "val", targets=field, **keywords)])[..., 0]


def indexed(indices, colors):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colors).tolist())
    return image


BLACK_AND_WHITE = {
    "plain": (disc(), "png"),
    "three channels": (np.dstack([disc()] * 3), "png"),
    "16 bits": (disc().astype(np.uint16) * 257, "png"),
    "gray palette": (Image.fromarray(disc()).convert("P"), "png"),
    "on transparency": (np.dstack([disc()] * 4), "png"),
    "JPEG": (disc(), "jpg"),
    "colour JPEG": (np.dstack([disc()] * 3), "jpg"),
    "halved": (
        cv2.resize(cv2.circle(np.zeros((96, 96), np.uint8), (44, 50), 24, 255, -1), (48, 48), None, 0, 0, 3),
        "png",
    ),
    "blurred JPEG": (cv2.GaussianBlur(disc(), (0, 0), 1.5), "jpg"),
    "blurred": (cv2.GaussianBlur(disc(), (0, 0), 0.7), "png"),
    "soft": (cv2.GaussianBlur(disc(), (0, 0), 3), "png"),
}


@pytest.mark.parametrize("kind", BLACK_AND_WHITE)
def test_black_and_white_masks_give_0_and_1(tmp_path, kind):
    pixels, suffix = BLACK_AND_WHITE[kind]
    ids = targets_of(frame(tmp_path, [pixels] * 2, suffix), sl.Mask("M"))
    assert np.unique(ids).tolist() == [0, 1] and (ids != disc(1)).mean() < 0.02


def test_every_source_agrees(tmp_path, make_sequence):
    ids = targets_of(frame(tmp_path, [disc(0), disc(), disc(radius=99)]), sl.Mask("M"), make_sequence)
    np.testing.assert_array_equal(ids, [disc(0), disc(1), disc(1, 99)])


@pytest.mark.parametrize(
    "masks",
    [
        [disc(255), np.maximum(disc(20), disc(255, 3))],
        [np.random.default_rng(0).choice(np.array([*range(21), 255], np.uint8), (48, 48))],
        [np.random.default_rng(0).integers(0, 256, (48, 48), np.uint8)],
        [np.maximum(disc(200), disc(201, 5))],
        [disc(1).astype(np.uint16) * 1000],
        [np.full((48, 48), value, np.uint8) for value in (0, 100, 200)],
    ],
    ids=["void", "thin with void", "any", "high", "16 bits", "flat"],
)
def test_true_ids_stay(tmp_path, masks):
    np.testing.assert_array_equal(targets_of(frame(tmp_path, masks), sl.Mask("M")), masks)


def test_a_void_in_a_palette_is_no_foreground(tmp_path):
    voc = np.zeros((256, 3), int)
    voc[1], voc[255] = MAROON, (224, 224, 192)
    np.testing.assert_array_equal(targets_of(frame(tmp_path, [indexed(disc(), voc)]), sl.Mask("M"))[0], disc())


@pytest.mark.parametrize(
    ("masks", "keywords", "remedy"),
    [
        ([np.maximum(disc(128), disc(255, 5))], {}, {0: 0, 128: 1, 255: 2}),
        ([disc(100), disc(200)], {}, {0: 0, 100: 1, 200: 2}),
        ([np.maximum(disc(128), disc(255, 5))], {"ignore_id": 255}, {0: 0, 128: 1, 255: 255}),
        ([disc()], {"ignore_id": 255}, {0: 0, 255: 1}),
        ([disc(1), disc(255)], {}, {0: 0, 1: 1, 255: 1}),
    ],
)
def test_an_ambiguous_column_is_refused_with_the_ids_to_paste(tmp_path, masks, keywords, remedy):
    df = frame(tmp_path, masks)
    with pytest.raises(sl.ConfigError) as caught:
        sl.DataSequence(df, targets=sl.Mask("M", **keywords))
    assert f"ids={remedy}" in str(caught.value)
    np.testing.assert_array_equal(targets_of(df, sl.Mask("M", ids=remedy, **keywords)), np.vectorize(remedy.get)(masks))


@pytest.mark.parametrize(
    "mask",
    [np.maximum(disc(128), disc(255, 5)), np.maximum(disc(128, 9), disc(255, 4)), disc(3)],
    ids=["levels", "small", "ids"],
)
def test_several_classes_as_jpeg_are_refused(tmp_path, mask):
    with pytest.raises(sl.ConfigError, match="JPEG"):
        sl.DataSequence(frame(tmp_path, [mask], "jpg"), targets=sl.Mask("M"))


def with_a_late_row(folder, usual, late):
    """Row 1 of 200 is in no sample."""
    return frame(folder, [usual, late]).iloc[[0, 1, *[0] * 198]]


@pytest.mark.parametrize(("late", "expected"), [(disc(), disc(1)), (disc(3), disc(3))])
def test_empty_masks_decide_nothing(tmp_path, late, expected):
    np.testing.assert_array_equal(targets_of(with_a_late_row(tmp_path, disc(0), late), sl.Mask("M"))[1], expected)


@pytest.mark.parametrize("late", [disc(2), np.maximum(disc(1), disc(255, 5))], ids=["class", "void"])
def test_a_rare_id_contradicts_nothing(tmp_path, late):
    np.testing.assert_array_equal(targets_of(with_a_late_row(tmp_path, disc(1), late), sl.Mask("M"))[1], late)


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        (disc(), disc(1)),
        (disc(), disc(128)),
        (disc(1), disc()),
        (disc(0), disc(128)),
        (disc(1), disc(128)),
        (disc(1), np.maximum(disc(128), disc(255, 5))),
        (indexed(disc(1), [BLACK, RED]), indexed(1 - disc(1), [RED, BLACK])),
    ],
)
def test_a_later_row_that_contradicts_its_column_is_a_bad_row(tmp_path, usual, late):
    with pytest.raises(sl.SampleError, match=r"Row 1, column 'M'"):
        targets_of(with_a_late_row(tmp_path, usual, late), sl.Mask("M"))


def test_a_bad_file_in_the_sample_is_a_bad_row(tmp_path):
    df = frame(tmp_path, [disc()] * 9)
    (tmp_path / "0.png").write_bytes(b"")
    sequence = sl.DataSequence(df, targets=sl.Mask("M"), on_error="replace")
    with pytest.warns(sl.SeqloaderWarning, match="takes its place"):
        assert sequence[0][1].max() == 1


def test_a_survey_reads_no_more_than_a_batch_whatever_the_rows():
    calls = []
    mask = sl.Mask("Row", read=lambda row: calls.append(row) or disc(0))
    sl.DataSequence(pd.DataFrame({"Row": range(5000)}), inputs=mask, targets=None)
    assert len(calls) == 32 and max(calls) > 4500


def test_palettes_that_disagree_are_refused_and_colours_mend_it(tmp_path):
    df = frame(tmp_path, [indexed(disc(1), [BLACK, RED]), indexed(1 - disc(1), [RED, BLACK])])
    with pytest.raises(sl.ConfigError, match="palette"):
        sl.DataSequence(df, targets=sl.Mask("M"))
    np.testing.assert_array_equal(targets_of(df, sl.Mask("M", ids={BLACK: 0, RED: 1})), [disc(1)] * 2)
    shades = frame(tmp_path, [indexed(disc(1), [BLACK, RED]), indexed(disc(1), [BLACK, MAROON])])
    np.testing.assert_array_equal(targets_of(shades, sl.Mask("M")), [disc(1)] * 2)


def test_a_class_that_transparency_hides_is_refused(tmp_path):
    df = frame(tmp_path, [np.dstack([disc(1), 255 - disc(255, 3)])])
    with pytest.raises(sl.SampleError, match="transparent"):
        targets_of(df, sl.Mask("M"))


def test_white_lines_on_transparency_need_a_background(tmp_path):
    df = frame(tmp_path, [np.dstack([disc(radius=99), disc()])])
    with pytest.raises(sl.SampleError, match='background="black"'):
        targets_of(df, sl.Image("M", "grayscale"))
    np.testing.assert_array_equal(targets_of(df, sl.Image("M", "grayscale", background="black"))[0], disc(1))


def test_a_threshold_that_empties_every_mask_is_refused(tmp_path):
    with pytest.raises(sl.ConfigError, match=r"threshold=0\.5"):
        sl.DataSequence(frame(tmp_path, [disc(0), disc(1)]), targets=sl.Mask("M", threshold=127))
    assert not targets_of(frame(tmp_path, [disc(0)]), sl.Mask("M", threshold=127)).any()


@pytest.mark.parametrize("mask", [disc(1), np.maximum(disc(7), disc(255, 3)), indexed(disc(1), [BLACK, MAROON])])
def test_ids_are_refused_as_an_image_target_but_not_as_an_input(tmp_path, mask):
    df = frame(tmp_path, [disc(0), mask])
    with pytest.raises(sl.ConfigError, match=r"Mask\('M'\)"):
        sl.DataSequence(df, targets=sl.Image("M", "grayscale"))
    assert len(sl.DataSequence(df, inputs=sl.Image("M"), targets=None)[0][0]) == 2


def test_a_dark_photo_is_no_mask(tmp_path):
    dark = np.random.default_rng(0).integers(0, 20, (48, 48), np.uint8)
    np.testing.assert_allclose(targets_of(frame(tmp_path, [dark]), sl.Image("M", "grayscale"))[0], dark / 255)


def arrays(*pictures, **keywords):
    return sl.DataSequence(pd.DataFrame({"A": list(pictures)}), 200, "val", targets=None, **keywords)[0][0][..., 0]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int16"])
def test_arrays_of_levels_are_scaled_even_where_a_row_is_nearly_black(dtype):
    pictures = disc(1).astype(dtype), disc(200).astype(dtype)
    np.testing.assert_allclose(arrays(*pictures, inputs=sl.Image("A")), np.divide(pictures, 255), atol=1e-6)
    np.testing.assert_array_equal(arrays(*pictures, inputs=sl.Image("A", "bands")), pictures)
    np.testing.assert_array_equal(arrays(pictures[0], inputs=sl.Image("A"))[0], pictures[0])


@pytest.mark.parametrize("pictures", [[disc() * 0.3], [disc() * 9.0], [disc() / 510, *[disc() * 1.0] * 99]])
def test_other_arrays_far_above_white_are_refused(pictures):
    with pytest.raises(sl.SeqloaderError, match='"bands"'):
        arrays(*pictures, inputs=sl.Image("A"))


def test_partners_of_other_proportions_are_refused_unless_one_has_its_own_size(tmp_path, make_sequence):
    df = frame(tmp_path, [disc(), disc()[:47], disc()[:40]])
    assert len(targets_of(df[:2], sl.Mask("M"), make_sequence, size=16)) == 2
    with pytest.raises(sl.SampleError, match=r"Row 2.*proportions.*size="):
        targets_of(df, sl.Mask("M"), make_sequence, size=16)
    assert len(targets_of(df, sl.Mask("M", size=16), make_sequence, size=16)) == 3


def test_a_read_that_reuses_its_buffer_gives_each_row_its_own_picture():
    buffer = np.zeros((4, 4), np.uint8)

    def read(row):
        buffer[:] = row
        time.sleep(0.001)
        return buffer

    field = sl.Image("A", "grayscale", dtype="uint8", read=read)
    assert arrays(*range(40), inputs=field, threads=4)[:, 0, 0].tolist() == list(range(40))


def test_any_other_read_runs_in_several_threads():
    barrier = threading.Barrier(2, timeout=20)

    def read(row):
        if row in (20, 39):
            barrier.wait()
        return np.zeros((4, 4), np.uint8)

    assert len(arrays(*range(40), inputs=sl.Image("A", read=read), threads=2)) == 40


@pytest.mark.parametrize(
    ("field", "value"), [(sl.Mask("M"), 1), (sl.Image("M", "grayscale"), 1), (sl.Image("M", "bands"), 1)]
)
def test_padding_repeats_the_edge(tmp_path, make_sequence, field, value):
    picture = np.zeros((48, 48), np.uint8)
    picture[:, 24:] = 255
    padded = targets_of(frame(tmp_path, [picture]), field, make_sequence, size=(64, 96), fit="pad")[0]
    assert not padded[:, :46].any() and (padded[:, 50:] == value).all()


def test_beside_a_background_a_mask_gets_0_or_needs_an_ignore_id(tmp_path):
    keywords = {"inputs": sl.Image("Model", background="black"), "size": (48, 96), "fit": "pad"}
    assert not targets_of(frame(tmp_path, [255 - disc()]), sl.Mask("M"), **keywords)[0, :, :24].any()
    classes = frame(tmp_path, [disc(1) + 1])
    with pytest.raises(sl.ConfigError, match="ignore_id=255"):
        targets_of(classes, sl.Mask("M"), **keywords)
    assert (targets_of(classes, sl.Mask("M", ignore_id=255), **keywords)[0, :, :24] == 255).all()
    assert targets_of(classes, sl.Mask("M"), inputs=keywords["inputs"], transform=sl.RandomFlip()).min() == 1


@pytest.mark.parametrize(
    "border",
    [
        {"size": (48, 96), "fit": "pad"},
        {"transform": sl.RandomAffine()},
        {"patches": sl.Patches(50)},
        {"size": "native", "pad_to_multiple": 50},
    ],
    ids=["pad", "warp", "patches", "native"],
)
def test_beside_a_background_a_late_third_class_needs_an_ignore_id_only_for_a_border(tmp_path, border):
    df, photo = frame(tmp_path, [disc(1), disc(2)]), sl.Image("Model", background="black")
    df = df.iloc[[0, 0, 0, 1, *[0] * 196]]  # Row 3 is in no sample, and not the first of its run.

    def masks(field, **keywords):
        return sl.DataSequence(df, 8, "val", inputs=photo, targets=field, threads=1, **keywords)[0][1]

    with pytest.raises(sl.SampleError, match=r"'M'.*other ids than 0 and 1.*ignore_id=255"):
        masks(sl.Mask("M"), **border)
    assert set(np.unique(masks(sl.Mask("M", ignore_id=255), **border))) == {0, 1, 2, 255}
    assert masks(sl.Mask("M"), size=24, fit="pad", transform=sl.RandomFlip()).max() == 2


@pytest.mark.parametrize(
    "keywords", [{"size": 20}, {"transform": sl.RandomAffine()}, {"transform": sl.RandomResizedCrop(20)}]
)
def test_one_band_of_depth_gains_no_new_depths(tmp_path, keywords):
    depth = (np.random.default_rng(0).random((48, 48)) < 0.3).astype(np.uint16) * 5120
    found = targets_of(frame(tmp_path, [depth]), sl.Image("M", "bands"), **keywords)
    assert set(np.rint(found * 65535).ravel()) == {0, 5120}


def test_an_absurd_size_is_refused():
    with pytest.raises(sl.ConfigError, match="limit"):
        sl.Image("M", size=10**6)
