import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import seqloader as sl
from seqloader.cli import main
from seqloader.demo import draw_parts, run_demo, unet_for
from seqloader.demo.parts import circle, extrude, rectangle, render

EXAMPLE = Path(__file__).parents[2] / "data_manifests" / "example.csv"
GRAY = np.array([200, 200, 200])


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return Path(draw_parts(tmp_path_factory.mktemp("parts"), classes=8, parts=2, angles=3, size=64))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.png")}


def closed_regions(wireframe):
    """How many areas of paper the lines enclose."""
    return cv2.connectedComponents((wireframe > 200).astype(np.uint8), connectivity=4)[0] - 2


def test_parts_come_in_the_default_layout(parts):
    df = sl.build_manifest(parts, strict=True)
    assert df.groupby("Class").size().tolist() == [6] * 8
    assert set(df["Angle"]) == {"Angle 1", "Angle 2", "Angle 3"}
    for column, mode in (("Model", "RGB"), ("Wireframe", "L")):
        for path in df[column]:
            with Image.open(path) as picture:
                assert (picture.format, picture.mode, picture.size) == ("PNG", mode, (64, 64))


def test_no_two_pictures_are_the_same(parts):
    assert len(set(contents(parts).values())) == 2 * 8 * 2 * 3


def test_a_picture_depends_on_the_seed_and_not_on_the_counts(parts, tmp_path):
    everything = contents(parts)
    same = contents(draw_parts(tmp_path / "same", classes=2, parts=1, angles=2, size=64))
    other = contents(draw_parts(tmp_path / "other", classes=2, parts=1, angles=2, size=64, seed=1))
    assert len(same) == len(other) == 8
    assert all(same[name] == everything[name] != other[name] for name in same)


def test_wireframes_outline_their_renders(parts):
    for row in sl.build_manifest(parts).itertuples():
        part = (sl.load_image(row.Model).min(axis=2) < 0.97).astype(np.uint8)
        ink = sl.load_image(row.Wireframe, "grayscale")[..., 0] < 0.9
        cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
        rim = part > cv2.erode(part, cross)
        assert ink[rim].mean() > 0.98, row.Model
        assert not ink[cv2.dilate(part, np.ones((3, 3))) == 0].any(), row.Model


@pytest.mark.parametrize(
    ("solid", "visible_surfaces"),
    [
        (extrude(rectangle(0, 0, 1, 1), 0, 1), 3),
        (extrude(circle(1), 0, 1), 2),
        (extrude(circle(1), 0, 2, circle(0.6)), 3),
        (extrude(rectangle(0, 0, 1, 1), 0, 1) + extrude(rectangle(-0.2, -0.2, 0, 0), 0, 0.2), 3),
    ],
    ids=["cube", "cylinder", "tube", "cube that hides another"],
)
def test_lines_enclose_the_visible_surfaces_and_nothing_else(solid, visible_surfaces):
    assert closed_regions(render(solid, 40, 30, GRAY, 128)[1]) == visible_surfaces


@pytest.mark.parametrize(
    "wrong", [{"classes": 9}, {"parts": 0}, {"angles": 1.5}, {"size": 8}, {"size": 10**5}, {"seed": -1}]
)
def test_drawing_refuses_bad_numbers(tmp_path, wrong):
    with pytest.raises(sl.ConfigError, match=next(iter(wrong))):
        draw_parts(tmp_path, **wrong)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrong", [{"epochs": 0}, {"size": 66}, {"size": 4}, {"size": 4096}])
def test_the_demo_refuses_bad_numbers_before_it_writes(tmp_path, wrong):
    with pytest.raises(sl.ConfigError, match=next(iter(wrong))):
        run_demo(None, tmp_path, tmp_path, **wrong)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["photo.jpg", "Nut/model/Angle 1/M6.png", "Nut/model/Angle 1/nut-1.png"])
def test_parts_are_drawn_over_earlier_parts_but_not_among_other_pictures(tmp_path, name):
    (tmp_path / "notes.txt").touch()
    draw_parts(tmp_path, classes=8, parts=1, angles=2, size=16, seed=1)
    draw_parts(tmp_path, classes=1, parts=1, angles=1, size=32)
    Image.new("L", (16, 16), 90).save(tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(sl.ConfigError, match=name):
        draw_parts(tmp_path, size=16)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["demo.pkl", "predictions.png", "predictions/Nut/Angle 1/nut-1.png"])
def test_the_demo_keeps_files_that_it_did_not_write(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(sl.ConfigError, match="overwrite=True"):
        run_demo(None, tmp_path, tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]


@pytest.mark.slow
def test_the_demo_runs_twice(tmp_path):
    folder = draw_parts(tmp_path / "cad", classes=1, parts=2, angles=1, size=16)
    run_demo(folder, tmp_path, tmp_path, epochs=1, size=16)
    (saved,) = tmp_path.glob("predictions/*/*/*.png")
    saved.write_bytes(b"")
    run_demo(folder, tmp_path, tmp_path, epochs=1, size=16)
    assert sl.load_image(saved).shape == (16, 16, 3)


def test_the_demo_needs_two_pairs(tmp_path):
    with pytest.raises(sl.ManifestError, match="a pair to hold out"):
        run_demo(draw_parts(tmp_path / "cad", classes=1, parts=1, angles=1), tmp_path, tmp_path)


def test_the_example_manifest_lists_the_demos_parts(tmp_path):
    df = sl.build_manifest(draw_parts(tmp_path / "demo_output" / "parts", size=16))
    fresh = tmp_path / "data_manifests" / "example.csv"
    sl.save_manifest(df, fresh, relative=True)
    assert EXAMPLE.read_text("utf-8").splitlines() == fresh.read_text("utf-8").splitlines()

    fresh.write_bytes(EXAMPLE.read_bytes())
    assert sl.load_manifest(fresh).to_dict("list") == df.to_dict("list")


@pytest.mark.slow
def test_the_demo_learns_to_draw_parts_that_it_has_not_seen(tmp_path, capsys):
    score = run_demo(None, tmp_path / "out", tmp_path / "manifests", epochs=2, size=32)
    assert score > 0.7  # A blank page scores 0, and a black one about 0.3.
    printed = capsys.readouterr().out
    assert f"Mean scores of 48 held-out pairs: line_f1 {score:.3f}" in printed
    assert len(pd.read_pickle(tmp_path / "manifests" / "demo.pkl")) == 240
    assert sl.load_image(tmp_path / "out" / "predictions.png").size >= 8 * 3 * 32 * 32 * 3


@pytest.mark.slow
def test_the_demo_learns_from_a_bounded_sample_of_one_part_drawn_light_on_dark(tmp_path, capsys):
    folder = Path(draw_parts(tmp_path / "my cad", classes=1, parts=1, angles=5, size=96))
    for path in sorted(folder.glob("*/*/*/*.png")):
        if "wireframe" in path.parts:
            ImageOps.invert(Image.open(path)).save(path)
        for copy in range(1, 122):
            view = path.parent.with_name(f"{path.parent.name}-{copy}")
            view.mkdir()
            (view / path.name).hardlink_to(path)
    assert run_demo(folder, tmp_path / "out", tmp_path, epochs=2, size=24) > 0.7
    printed = capsys.readouterr().out
    assert "only one part" in printed and "uses a random 480 and 96" in printed and "60/60" in printed
    assert len(pd.read_pickle(tmp_path / "demo_my cad.pkl")) == 610
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["predictions", "predictions.png"]
    saved = list((tmp_path / "out" / "predictions").glob("*/*/*.png"))
    assert len(saved) == 96 and sl.load_image(saved[0]).shape == (96, 96, 3)


@pytest.mark.slow
@pytest.mark.parametrize("part", [1, 2])  # One is trained on, the other held out.
def test_the_demo_names_a_bad_file_before_it_trains(tmp_path, part):
    folder = Path(draw_parts(tmp_path / "cad", classes=1, parts=2, angles=2, size=32))
    (folder / "Nut" / "model" / "Angle 2" / f"nut-{part}.png").write_bytes(b"")
    with pytest.raises(sl.SampleError, match=f"nut-{part}.png"):
        run_demo(folder, tmp_path, tmp_path, epochs=1, size=32)


def draw_discs(folder, column, target_of, suffix="png"):
    """A red and a green disc in each picture, with a published split. Returns the patterns."""
    rng = np.random.default_rng(0)
    for number in range(24):
        ids = np.zeros((16, 16), np.uint8)
        for id_ in (1, 2):
            cv2.circle(ids, rng.integers(3, 13, 2).tolist(), 4, id_, -1)
        photo = np.array([(40, 40, 90), (220, 60, 60), (60, 200, 60)], np.uint8)[ids]
        for side, pixels, ending in (("a", photo, "png"), ("b", target_of(ids, photo), suffix)):
            path = folder / ("test" if number < 4 else "train") / side / f"{number}.{ending}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return {"Image": "{Split}/a/{Name}.*", column: "{Split}/b/{Name}.*"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "target_of", "suffix", "most_error"),
    [
        ("Depth", lambda ids, photo: np.where(np.eye(16), np.nan, 900 + 500.0 * ids).astype(np.float32), "tif", 100),
        ("Target", lambda ids, photo: 255 - photo.repeat(2, 0).repeat(2, 1), "png", 15),
    ],
    ids=["depth with holes", "larger photos"],
)
def test_the_demo_learns_other_targets(tmp_path, column, target_of, suffix, most_error):
    patterns = draw_discs(tmp_path / "data", column, target_of, suffix)
    run_demo(tmp_path / "data", tmp_path, tmp_path, epochs=2, size=16, patterns=patterns)
    assert len(list(tmp_path.glob("predictions/*/*"))) == 4
    saved, wanted = (
        np.asarray(Image.open(tmp_path / name / f"0.{suffix}"), float) for name in ("predictions/test", "data/test/b")
    )
    assert np.nanmean(np.abs(saved - wanted)) < most_error


@pytest.mark.slow
def test_the_demo_learns_masks_of_gray_levels_through_the_remedy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    patterns = draw_discs(tmp_path / "data", "Mask", lambda ids, photo: np.array([0, 128, 255], np.uint8)[ids])
    command = ["demo", "--data", "data", "--size", "16", "--epochs", "2"]
    command += [f"--pattern={column}={text}" for column, text in patterns.items()]
    assert main(command) == 2
    remedy = re.search(r"--ids '[^']*'", capsys.readouterr().err)[0]
    assert main(command + shlex.split(remedy)) == 0
    saved, wanted = (
        np.asarray(Image.open(f"{name}/0.png")) for name in ("demo_output/predictions/test", "data/test/b")
    )
    assert (np.unique(saved, return_inverse=True)[1] == np.unique(wanted, return_inverse=True)[1]).mean() > 0.9


@pytest.mark.slow
def test_unet_for_trains_on_masks_with_a_channel_for_each_class():
    masks = list(np.repeat(np.arange(3, dtype=np.uint8), 16 * 16).reshape(3, 16, 16))
    df = pd.DataFrame({"Image": [mask * 100 for mask in masks], "Mask": masks})
    model = unet_for(df)
    assert model.output_shape[-1] == 3
    assert np.isfinite(model.fit(sl.DataSequence(df), verbose=0).history["loss"][0])
    with pytest.raises(sl.ManifestError, match="needs pairs"):
        unet_for(df[["Image"]])


@pytest.mark.slow
def test_unet_for_takes_a_target_and_starts_from_the_shares_of_its_classes(tmp_path):
    import keras

    mask = np.repeat(np.uint8([0, 128, 200, 255]), [12, 3, 1, 16])[:, None].repeat(32, 1)
    df = pd.DataFrame({"Image": [mask], "Mask": [mask]})
    unet_for(df, sl.Mask("Mask", ids={0: 0, 128: 1, 200: 2, 255: 9}, ignore_id=9)).save(tmp_path / "model.keras")
    bias = keras.saving.load_model(tmp_path / "model.keras", compile=False).layers[-1].get_weights()[1]
    assert np.exp(bias) == pytest.approx([12 / 16, 3 / 16, 1 / 16], abs=0.001)
