"""Altered copies, across splits and within one."""

import io
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance

import seqloader as sl


def photo(seed, side=96):
    noise = np.random.default_rng(seed).normal(size=(side, side, 3))
    scene = 8 * cv2.GaussianBlur(noise, (0, 0), side / 16) + cv2.GaussianBlur(noise, (0, 0), 1.5)
    return Image.fromarray(cv2.normalize(scene, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))


def manifest(folder, pictures):
    folder.mkdir(exist_ok=True)
    paths = [str(folder / f"{folder.name}{row}.png") for row in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path, compress_level=1, exif=picture.getexif())
    return pd.DataFrame({"Photo": paths})


def check(tmp_path, train, val, **options):
    splits = {"train": manifest(tmp_path / "train", train), "val": manifest(tmp_path / "val", val)}
    return sl.check_manifest(splits, **options)


def originals(report):
    """The row of "train" that each problem names, by its row in "val"."""
    problems = report.problems
    assert set(problems["kind"]) <= {"leak"} and set(problems["split"]) <= {"val"}
    named = problems["message"].str.extract(r"copy of the picture in row (\d+) of split 'train'")[0]
    return dict(zip(problems["row"], map(int, named), strict=True))


def as_jpeg(picture):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=60)
    return Image.open(file)


def stored_sideways(picture):
    turned = picture.resize((80, 80)).transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    return turned


ALTERATIONS = [
    lambda picture: picture.resize((48, 48)),
    lambda picture: picture.resize((150, 70)),
    as_jpeg,
    lambda picture: picture.crop((4, 0, 96, 92)),
    lambda picture: picture.crop((4, 4, 92, 92)),
    lambda picture: ImageEnhance.Brightness(picture).enhance(1.4),
    lambda picture: picture.convert("L"),
    stored_sideways,
]


@pytest.mark.parametrize("altered_split", ["train", "val"])
def test_a_copy_in_a_later_split_is_a_leak_whichever_was_altered(tmp_path, altered_split):
    train, val = [photo(seed) for seed in range(16)], [photo(seed) for seed in range(8, 24)]
    for row, alter in enumerate(ALTERATIONS):
        if altered_split == "val":
            val[row] = alter(val[row])
        else:
            train[8 + row] = alter(train[8 + row])
    report = check(tmp_path, train, val)
    assert originals(report) == {row: 8 + row for row in range(8)}
    assert [len(df) for df in report.clean().values()] == [16, 8]


def test_a_mirrored_or_turned_copy_is_a_leak_even_if_it_was_altered_too(tmp_path):
    train = [photo(seed).crop((0, 0, 96, 72)) for seed in range(16)]
    val = [picture.transpose(way) for picture, way in zip(train, [*Image.Transpose] * 2, strict=False)]
    val[7:] = [as_jpeg(picture.crop((2, 3, picture.width - 1, picture.height))) for picture in val[7:]]
    report = check(tmp_path, train, val + [photo(seed) for seed in range(20, 30)], group=None)
    assert originals(report) == {row: row for row in range(14)}
    assert report.problems["message"].str.contains("mirrored or turned").all()


def test_a_copy_within_a_split_is_a_note_unless_it_is_a_view_of_the_same_part(tmp_path):
    df = manifest(tmp_path, [*map(photo, range(8)), as_jpeg(photo(2))])
    report = sl.check_manifest(df)
    assert report.ok and any("1 picture that may be" in note and "row 8 (like row 2)" in note for note in report.notes)
    assert not any("copy" in note for note in sl.check_manifest(df.assign(Name=[*"abcdefgh", "c"])).notes)


def test_transparency_counts_as_white(tmp_path):
    cut_out = photo(0).point(lambda level: 215 + level // 7)  # so light that it stands out more on black
    cut_out.putalpha(Image.fromarray(np.pad(np.full((60, 60), 255, np.uint8), 18)))
    flattened = Image.alpha_composite(Image.new("RGBA", cut_out.size, "white"), cut_out).convert("RGB")
    assert originals(check(tmp_path, [photo(1), cut_out], [photo(2), flattened])) == {1: 1}


def test_parts_that_all_look_nearly_alike_are_no_copies(tmp_path):
    def part(seed):
        return Image.blend(photo(0), photo(seed).convert("L").convert("RGB"), 0.12)

    val = [*map(part, range(21, 30)), part(5).crop((3, 2, 95, 96))]
    assert originals(check(tmp_path, list(map(part, range(1, 21))), val)) == {9: 4}


def test_the_same_shape_in_another_colour_is_no_copy(tmp_path):
    def tinted(*color):
        return Image.fromarray((np.asarray(photo(0).convert("L"))[..., None] * np.array(color)).astype(np.uint8))

    assert check(tmp_path, [tinted(1, 0.6, 0.6)], [tinted(0.6, 0.6, 1)]).ok


def test_copies_are_sought_among_photos_and_not_their_depth_maps(tmp_path):
    dim = [picture.point(lambda level: level // 2) for picture in (photo(0), photo(1), as_jpeg(photo(1)))]
    depth = manifest(tmp_path / "depth", [photo(seed).convert("L") for seed in (5, 6, 7)])
    df = manifest(tmp_path, dim).assign(Depth=depth["Photo"])
    assert originals(sl.check_manifest({"train": df[:2], "val": df[2:]})) == {0: 1}


@pytest.mark.slow
def test_copies_are_found_in_a_set_that_needs_the_index(tmp_path):
    train = [photo(seed, 32) for seed in range(2000)]
    val = [picture.resize((64, 64)).crop((2, 0, 63, 61)) for picture in train[::50]]
    assert originals(check(tmp_path, train, val)) == {row: 50 * row for row in range(40)}


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, pytest.param(process_pool, marks=pytest.mark.slow)])
def test_any_executor_finds_the_same_copies(tmp_path, pool):
    train, val = [*map(photo, range(8)), as_jpeg(photo(0))], [as_jpeg(photo(3)), photo(9)]
    with pool() as executor:
        report = check(tmp_path, train, val, executor=executor)
    assert originals(report) == {0: 3} and report.to_dict() == check(tmp_path, train, val).to_dict()


@pytest.mark.slow
def test_the_copies_in_the_published_ultrasound_split_are_found(real_data):
    paths = {name: sorted((real_data / "ultrasound" / name / "images").glob("*.png")) for name in ("train", "test")}
    splits = {"train": pd.DataFrame({"Image": paths["train"]}), "val": pd.DataFrame({"Image": paths["test"]})}
    problems = sl.check_manifest(splits).problems
    leaks = {int(Path(path).stem) for path in problems.loc[problems["kind"] == "leak", "path"]}
    assert leaks == {4, 17, 24, 47, 68, 143, 144}
