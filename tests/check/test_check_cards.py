"""What the cards of the report's page show, read back from their pictures."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image

import seqloader as sl
from seqloader.cli import main
from seqloader.demo import draw_parts

PHOTO = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
LEFT = np.zeros((32, 32), bool)
LEFT[8:24, 2:14] = True
RAMP = np.linspace(0, 1, 32)[:, None]
AT_LEFT, AT_RIGHT = np.s_[112:144, 48:80], np.s_[112:144, 176:208]  # on a thumbnail


def pictures_on_the_page(report, folder):
    report.save(folder / "report.html")
    sources = re.findall(r'src="data:image/jpeg;base64,([^"]*)"', (folder / "report.html").read_text("utf-8"))
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(source))), float) for source in sources]


def orange_share(overlay):
    red_over_blue = overlay[..., 0] - overlay[..., 2]
    return np.sum(red_over_blue > 100) / np.sum(np.abs(red_over_blue) > 100)


TARGETS = {
    "small ids": LEFT.astype(np.uint8),
    "large ids": LEFT * np.int32(70_000),
    "painted": LEFT[..., None] * np.uint8([200, 0, 0]),
    "white on transparent": np.dstack([np.full((32, 32), 255), LEFT * 255]).astype(np.uint8),
    "depth in a narrow range": (30_000 + 300 * LEFT + 64 * RAMP).astype(np.uint16),
    "depth with holes": np.where(np.eye(32), np.nan, 5 + LEFT + RAMP / 5).astype(np.float32),
    "bands": np.dstack([LEFT * 100 + 20 * RAMP - 50] * 5).astype(np.float32),
}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_targets_of_any_range_are_visible_and_so_is_where_they_differ(target, tmp_path):
    report = sl.check_manifest(
        pd.DataFrame({"Photo": [PHOTO, PHOTO], "Target": [target, target[:, ::-1]]}), columns=["Photo", "Target"]
    )
    assert report.problems["kind"].tolist().count("conflict") == 1
    _, own, other, difference, own_overlay, other_overlay = pictures_on_the_page(report, tmp_path)[-6:]
    assert (own[AT_RIGHT] - own[AT_LEFT]).mean(axis=(0, 1)).max() > 100
    assert (other[AT_LEFT] - other[AT_RIGHT]).mean(axis=(0, 1)).max() > 100
    colorful = np.ptp(difference, axis=2) > 100
    assert colorful[AT_LEFT].mean() > 0.7 and colorful[AT_RIGHT].mean() > 0.7 and colorful[:40].mean() < 0.1
    for overlay, side in ((other_overlay, np.s_[:, :128]), (own_overlay, np.s_[:, 128:])):
        marks = np.ptp(overlay[48:208], axis=2) > 80
        assert marks[side].sum() > 400 and marks[side].sum() > 0.55 * marks.sum()


def test_copies_are_shown_on_white_with_their_paths(tmp_path):
    pale = np.dstack([PHOTO // 8 + 220, np.kron(LEFT, np.full((2, 2), 255, np.uint8))])
    paths = [save(tmp_path / name, pale) for name in ("first.png", "second.png")]
    report = sl.check_manifest([pd.DataFrame({"Photo": [path]}) for path in paths])
    copy, original = pictures_on_the_page(report, tmp_path)
    assert np.array_equal(copy, original) and copy[AT_RIGHT].min() == 255 and 225 < copy[AT_LEFT].mean() < 245
    cards = (tmp_path / "report.html").read_text("utf-8").partition("<details>")[0]
    assert all(path in cards for path in paths) and cards.count("64×64") == 2


def test_altered_copies_within_a_split_have_a_section_of_bounded_length(tmp_path):
    coarse = np.random.default_rng(0).integers(0, 200, (60, 8, 8, 3), np.uint8)
    photos = [np.asarray(Image.fromarray(pixels).resize((64, 64))) for pixels in coarse]
    report = sl.check_manifest(pd.DataFrame({"Photo": photos + [photo + np.uint8(15) for photo in photos[:26]]}))
    pictures = pictures_on_the_page(report, tmp_path)
    assert report.ok and len(pictures) == 2 * 24 and "2 more" in (tmp_path / "report.html").read_text("utf-8")
    assert np.abs(pictures[0] - pictures[1] - 15).mean() < 2


def test_a_mismatch_shows_its_target_off_its_input_and_on_the_likely_partner(tmp_path):
    df = sl.build_manifest(draw_parts(tmp_path / "cad", classes=2, parts=1, angles=4, size=96))
    shutil.copy(df["Wireframe"][7], df["Wireframe"][0])
    picture, target, overlay, partner, its_target, its_overlay = pictures_on_the_page(sl.check_manifest(df), tmp_path)
    assert np.array_equal(target, its_target) and not np.array_equal(picture, partner)
    assert orange_share(overlay) > 0.5 and orange_share(its_overlay) < 0.3
    assert all(df["Model"][row] in (tmp_path / "report.html").read_text("utf-8") for row in (0, 7))


def test_cleaning_keeps_a_conflict_and_says_so(tmp_path, capsys):
    masks = [save(tmp_path / f"{n}.png", mask.astype(np.uint8)) for n, mask in enumerate((LEFT, LEFT.T))]
    photo = save(tmp_path / "photo.png", PHOTO[:32, :32])
    df = pd.DataFrame({"Photo": [photo, photo, str(tmp_path / "gone.png")], "Mask": [*masks, masks[0]]})
    report = sl.check_manifest(df)
    assert report.problems["kind"].tolist() == ["conflict", "missing"] and not report.ok
    assert report.clean().equals(df[:2])
    assert str(report).startswith("2 problems in 2 of 3 rows. Cleaning keeps 1 row with only a conflict")
    summary = json.loads(json.dumps(report.to_dict()))
    assert (summary["bad_rows"], summary["conflict_rows"]) == (1, 1)
    sl.save_manifest(df, tmp_path / "all.pkl")
    assert main(["check", str(tmp_path / "all.pkl"), "--clean", str(tmp_path / "clean.pkl")]) == 1
    assert "2 of 3 rows, 1 of them with a conflict" in capsys.readouterr().out
    assert len(sl.load_manifest(tmp_path / "clean.pkl")) == 2


@pytest.mark.filterwarnings("error")
def test_the_whole_range_of_floats_is_shown(tmp_path):
    extreme = np.where(LEFT, 3e38, -3e38).astype(np.float32)
    report = sl.check_manifest(pd.DataFrame({"Depth": [extreme, extreme]}), columns="Depth")
    picture = pictures_on_the_page(report, tmp_path)[0]
    assert picture[AT_LEFT].mean() > 250 and picture[AT_RIGHT].mean() < 5
