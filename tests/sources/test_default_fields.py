import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from versions import TENSORFLOW_HAS_ZSTD

import seqloader as sl
from seqloader.cli import main

RNG = np.random.default_rng(0)
PHOTO = RNG.integers(0, 256, (16, 16, 3), np.uint8)
IDS = np.repeat(np.arange(4, dtype=np.uint8), 64).reshape(16, 16)
DEPTH = RNG.integers(0, 65536, (16, 16), np.uint16)
GRAY = PHOTO[..., 1]


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(**columns):
        for name, pixels in columns.items():
            Image.fromarray(pixels).save(tmp_path / f"{name}.png")
        return pd.DataFrame({name: [str(tmp_path / f"{name}.png")] * 2 for name in columns})

    return make


@pytest.mark.parametrize(
    ("column", "pixels", "expected"),
    [
        ("Mask", IDS, IDS),
        ("Depth", DEPTH, DEPTH / 65535),
        ("Target", GRAY, GRAY / 255),
        ("Target", PHOTO[::-1], PHOTO[::-1] / 255),
        ("Wireframe", GRAY, GRAY / 255),
    ],
)
def test_every_reader_follows_the_names_of_the_columns(manifest, column, pixels, expected):
    df = manifest(**{column: pixels, "Image": PHOTO})
    sl.write_shards(df, "shards", codec="auto" if TENSORFLOW_HAS_ZSTD else "raw")
    sl.save_manifest(df, "m.csv")
    assert main(["pack", "m.csv", "-o", "packed"]) == 0
    batches = [sl.DataSequence(df)[0], sl.TFRecordSequence("shards")[0], sl.TFRecordSequence("packed")[0]]
    for inputs, targets in [*batches, next(sl.tfrecord_dataset("shards").as_numpy_iterator())]:
        np.testing.assert_allclose(inputs[0], PHOTO / 255, atol=1e-6)
        np.testing.assert_allclose(targets[0], np.atleast_3d(expected), atol=1e-6)
        assert (targets.dtype == np.int32) == (column == "Mask")


def test_a_target_with_some_files_in_colour_keeps_its_colours(manifest):
    df = manifest(Image=PHOTO, Target=GRAY)
    df.loc[1, "Target"] = df.loc[1, "Image"]
    np.testing.assert_allclose(sl.DataSequence(df, mode="val")[0][1][1], PHOTO / 255, atol=1e-6)


def with_a_late_target(manifest, pixels):
    """Gray targets, but for row 1 of 200, which is in no sample."""
    df = manifest(Image=PHOTO, Target=GRAY, Late=pixels).iloc[[0] * 200].reset_index(drop=True)
    df.loc[1, "Target"] = df.loc[1, "Late"]
    return df.drop(columns="Late")


@pytest.mark.parametrize("pixels", [PHOTO, np.dstack([PHOTO, GRAY])], ids=["rgb", "rgba"])
def test_a_late_target_in_colour_is_a_bad_row_unless_gray_was_chosen(manifest, pixels):
    df, gray = with_a_late_target(manifest, pixels), sl.Image("Target", "grayscale")
    assert sl.DataSequence(df, 4, "val", targets=gray, cache="cache")[0][1].shape == (4, 16, 16, 1)
    assert sl.DataSequence(df.rename(columns={"Target": "Wireframe"}), 4, "val")[0][1].shape == (4, 16, 16, 1)
    assert sl.DataSequence(df, 4, "val", targets=sl.Image("Target"))[0][1].shape == (4, 16, 16, 3)
    sl.write_shards(df, "originals", fields=[sl.Image("Image"), gray], codec="original")
    config = json.loads(json.dumps(sl.DataSequence(df[2:], 4, "val").get_config()))
    config = sl.DataSequence.from_config(config, df[2:]).get_config()
    for read in (
        lambda: sl.DataSequence(df, 4, "val")[0],
        lambda: sl.DataSequence(df, 4, "val", size=8, cache="memory")[0],
        lambda: sl.DataSequence(df, 4, "val", cache="cache")[0],
        lambda: sl.write_shards(df, "shards"),
        lambda: sl.DataSequence.from_config(config, df)[0],
        lambda: sl.TFRecordSequence.from_config(config, "originals")[0],
    ):
        with pytest.raises(sl.SampleError, match=r"Row 1, column 'Target'.*is in colour"):
            read()


def test_a_late_target_in_colour_stops_the_command(manifest, capsys):
    sl.save_manifest(with_a_late_target(manifest, PHOTO), "m.csv")
    assert main(["pack", "m.csv", "-o", "packed"]) != 0
    assert "is in colour" in capsys.readouterr().err


def test_an_rgb_file_of_gray_pixels_is_gray(manifest):
    df = with_a_late_target(manifest, np.dstack([GRAY] * 3))
    sl.write_shards(df, "shards", codec="raw")
    files = sl.DataSequence(df, 4, "val")
    for sequence in (files, sl.TFRecordSequence.from_config(files.get_config(), "shards")):
        sequence.load_state_dict(sl.TFRecordSequence("shards", 4, "val").state_dict())
        np.testing.assert_allclose(sequence[0][1][1, ..., 0], GRAY / 255, atol=1e-6)


def test_single_pictures_give_inputs_alone(manifest):
    df = manifest(Image=PHOTO).assign(Name="a", Model="EOS 5D")
    sl.write_shards(df, "shards")
    for sequence in (sl.DataSequence(df), sl.TFRecordSequence("shards")):
        assert [part.shape for part in sequence[0]] == [(2, 16, 16, 3)]


def test_the_side_that_is_not_given_is_worked_out(manifest):
    df = manifest(Image=PHOTO, Target=GRAY, Mask=IDS)
    assert sl.DataSequence(df, targets=sl.Mask("Mask"))[0][0].shape == (2, 16, 16, 3)
    assert sl.DataSequence(df, inputs=(sl.Image("Image"), sl.Mask("Mask")))[0][1].dtype == np.float32
    assert sl.DataSequence(df, weights=sl.Image("Target", "grayscale"))[0][1].dtype == np.int32


def test_only_predicting_needs_no_wireframes(manifest):
    df = manifest(Model=PHOTO)
    assert len(sl.DataSequence(df, mode="predict")[0]) == 1
    assert len(sl.DataSequence(manifest(Model=PHOTO, Wireframe=GRAY), mode="predict")[0]) == 2
    with pytest.raises(sl.ManifestError, match=r"'Wireframe'.*targets=None"):
        sl.DataSequence(df, mode="val")


@pytest.mark.parametrize(
    ("columns", "parts"),
    [(["mask_path", "Photo"], 2), (["Photo"], 1), (["Image", "Sketch"], 2), (["Image", "Mask", "Depth"], 2)],
)
def test_where_no_default_fits_the_error_has_fields_to_paste(manifest, columns, parts):
    df = manifest(**{name: IDS if "mask" in name.lower() else PHOTO for name in columns})
    with pytest.raises(sl.ManifestError, match=", ".join(map(repr, columns))) as error:
        sl.DataSequence(df)
    remedy = re.search(r"Pass (.*?)( or | \(to )", str(error.value))[1]
    batch = eval(f"sl.DataSequence(df, {remedy})")[0]
    assert len(batch) == parts
    np.testing.assert_allclose(batch[0][0], PHOTO / 255, atol=1e-6)
