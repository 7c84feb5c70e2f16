"""Wrong pairs, in the built-in parts and in real ones. The faults come from the benchmark."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageChops

import seqloader as sl
from seqloader.demo import draw_parts

bench = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "mismatch.py")))


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    return sl.build_manifest(draw_parts(tmp_path_factory.mktemp("cad"), classes=4, parts=2, angles=4, size=96))


@pytest.fixture(scope="module")
def cad_parts(real_data):
    return sl.build_manifest(real_data / "cad_parts")


def replaced(df, column, changes):
    return df.assign(**{column: [str(changes.get(row, path)) for row, path in enumerate(df[column])]})


def shifted(path, right, down, folder):
    target = folder / f"{len(list(folder.iterdir()))}.png"
    with Image.open(path) as picture:
        ImageChops.offset(picture, right, down).save(target)
    return target


def mismatches(df):
    problems = sl.check_manifest(df).problems.query("kind == 'mismatch'")
    return dict(zip(problems["row"], problems["message"], strict=True))


@pytest.mark.slow
def test_each_fault_is_named(built_in, tmp_path):
    lines, renders = built_in["Wireframe"], built_in["Model"]
    changes = {
        2: lines[30],
        8: lines[9],
        9: lines[8],
        14: shifted(lines[14], 3, -4, tmp_path),
        20: renders[21],
    }
    df = replaced(replaced(built_in, "Wireframe", changes), "Model", {25: lines[25]})
    messages = mismatches(df)
    assert list(messages) == [2, 8, 9, 14, 20, 25]
    assert "row 30" in messages[2]
    assert "row 9" in messages[8] and "row 8" in messages[9]
    assert "3 pixels right and 4 pixels up" in messages[14]
    assert "not a line drawing" in messages[20]
    assert "same picture as its partner" in messages[25]


def test_columns_are_told_apart_by_their_pictures(built_in):
    lines = built_in["Wireframe"]
    df = replaced(built_in[:12], "Wireframe", {3: lines[17]})[["Wireframe", "Model"]].set_axis(["a", "b"], axis=1)
    problems = sl.check_manifest(df).problems
    assert problems[["row", "column", "kind"]].values.tolist() == [[3, "a", "mismatch"]]


@pytest.mark.slow
def test_a_third_column_of_masks_changes_nothing(built_in, tmp_path):
    df = replaced(built_in[:12], "Wireframe", {3: built_in["Wireframe"][17]})
    masks = [tmp_path / f"{row}.png" for row in range(len(df))]
    for render, mask in zip(df["Model"], masks, strict=True):
        Image.fromarray((sl.load_image(render).min(axis=2) < 1).astype(np.uint8)).save(mask)
    df.insert(0, "Mask", masks)
    assert list(mismatches(df)) == [3]


def test_a_fault_in_every_row_is_found(built_in, tmp_path):
    df = built_in[::4]
    lines = df["Wireframe"]
    assert len(mismatches(df.assign(Wireframe=[shifted(path, 0, 4, tmp_path) for path in lines]))) == 8
    assert len(mismatches(df.assign(Wireframe=np.roll(lines.to_numpy(), 1)))) == 8


def test_drawings_that_follow_no_render_get_a_note(built_in):
    df = built_in[:8].assign(Wireframe=built_in["Wireframe"][24:].to_numpy())
    report = sl.check_manifest(df)
    assert report.ok and "nearly every pair may be wrong" in report.notes[0]


def test_a_single_pair_and_a_bad_partner(built_in, tmp_path):
    assert sl.check_manifest(built_in[:1]).ok
    Image.new("L", (96, 96), 255).save(tmp_path / "blank.png")
    df = replaced(built_in[:5], "Wireframe", {0: tmp_path / "blank.png", 1: tmp_path / "gone.png"})
    assert sl.check_manifest(df).problems["kind"].tolist() == ["blank", "missing"]


@pytest.mark.slow
def test_the_real_parts_are_clean_although_some_views_are_equal(cad_parts):
    report = sl.check_manifest(cad_parts)
    assert report.ok and "Tested 420 pairs" in report.notes[0] and "symmetric" in " ".join(report.notes)
    washers = cad_parts[cad_parts["Name"] == "ISO7092DIN433_M2_5FlatWasher"]
    assert sl.check_manifest(washers[["Model", "Wireframe"]]).ok
    assert set(sl.check_manifest(washers, group=None).problems["kind"]) == {"duplicate"}


def assert_rates(counts):
    assert counts["found"] >= 0.95 * counts["faulty"] > 0
    assert counts["alarms"] <= 0.01 * counts["right"]


@pytest.mark.slow
@pytest.mark.parametrize(("share", "rows"), [(0.1, 420), (0.6, 180)])
def test_rates_on_the_real_parts(cad_parts, tmp_path, share, rows):
    df = cad_parts[:rows]
    assert_rates(bench.tally(*bench.corrupted(df, df, bench.FAULTS, share, tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "renderer", sorted(set(bench.RENDERERS) - {"64×64", "256×256", "3-pixel lines", "extra lines, like hidden ones"})
)
def test_rates_on_small_sets_from_other_renderers(cad_parts, tmp_path, renderer):
    originals = cad_parts.sample(30, random_state=1)
    df = bench.rendered_by(renderer, originals, tmp_path)
    assert_rates(bench.tally(*bench.corrupted(df, originals, bench.FAULTS, 0.3, tmp_path)))


def test_a_few_photos_with_masks_get_a_note_and_no_mismatch(real_data):
    df = sl.build_manifest(real_data / "lung_demo/Data", {"Image": "{Name}.*", "Mask": "{Name}-mask.*"})
    report = sl.check_manifest(df)
    assert report.ok and any("not tested for mismatches" in note and "too few" in note for note in report.notes)
