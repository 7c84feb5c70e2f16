import ast
import re
import shutil
import uuid
import zlib

import numpy as np
import pandas as pd
import pytest
from painted import save
from PIL import Image, ImageFilter

import seqloader as sl
from seqloader import storage

SIDE = 64
PAIR = {"images/{}.jpg": "photo", "masks/{}.png": "binary"}


def picture(kind, scene):
    """Three discs on a slope of light. The same text gives the same scene."""
    rng = np.random.default_rng(zlib.crc32(scene.encode()))
    down, across = np.mgrid[:SIDE, :SIDE]
    ids = np.zeros((SIDE, SIDE), np.uint8)
    for id_ in (1, 2, 3):
        ids[np.hypot(down - rng.uniform(10, 54), across - rng.uniform(10, 54)) < rng.uniform(7, 15)] = id_
    colors = rng.uniform(30, 180, (4, 3))
    photo = (colors[ids] + across[..., None] + rng.normal(0, 3, (SIDE, SIDE, 1))).clip(0, 255).astype(np.uint8)
    binary = Image.fromarray(np.uint8(255) * (ids > 0))
    palette = Image.fromarray(ids)
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    return {
        "photo": photo,
        "dark": photo // 6,
        "small": photo[::2, ::2],
        "binary": binary,
        "ids": ids,
        "levels": ids * 85,
        "palette": palette,
        "colors": np.uint8([[0, 0, 0], [200, 0, 0], [0, 90, 200], [250, 250, 0]])[ids],
        "any colors": colors.astype(np.uint8)[ids],
        "lines": np.uint8(255) * (ids == np.roll(ids, (1, 1), (0, 1))),
        "matte": binary.filter(ImageFilter.GaussianBlur(2.5)),
        "depth": (9000 - 2000 * ids.astype(int) + 7 * down + 3 * across).astype(np.uint16),
    }[kind]


def write(folder, forms, names=range(12), scenes=""):
    for form, kind in forms.items():
        for name in names:
            save(folder / form.format(name), picture(kind, f"{scenes}{name}"))


def offers(folder, cause):
    """The error's candidates, each of which must give the rows that it promises."""
    with pytest.raises(sl.ManifestError, match=cause) as caught:
        sl.build_manifest(folder)
    found = [
        (ast.literal_eval(text), False if lenient else None, int(rows))
        for text, lenient, rows in re.findall(r"patterns=(\{.*?'\})(, strict=False)? \((\d+) rows", str(caught.value))
    ]
    assert 1 <= len(found) <= 6
    for patterns, strict, rows in found:
        assert len(sl.build_manifest(folder, patterns, strict=strict)) == rows
    return [list(patterns.values()) for patterns, _, _ in found]


@pytest.mark.parametrize(
    ("forms", "column"),
    [
        (PAIR, "Mask"),
        ({"x/{}.jpg": "photo", "y/{}.jpg": "binary"}, "Mask"),
        ({"{}.bmp": "photo", "{}.png": "levels"}, "Mask"),
        ({"a{}.jpg": "photo", "a{}_m.png": "ids"}, "Mask"),
        ({"case{}/scan.png": "photo", "case{}/organs.png": "palette"}, "Mask"),
        ({"set {{2}}/img_{}.png": "photo", "set {{2}}/gt_{}.png": "colors"}, "Mask"),
        ({"rgb/{}.jpg": "photo", "range/{}.png": "depth"}, "Depth"),
        ({"images/{}.jpg": "photo", "drawn/{}.png": "lines"}, "Target"),
        ({"images/{}.jpg": "photo", "masks/{}.png": "matte"}, "Target"),
        ({"source/{}.png": "lines", "target/{}.png": "any colors"}, "Target"),
        ({"low/{}.png": "dark", "bright/{}.png": "photo"}, "Target"),
        ({"32/{}.png": "small", "64/{}.png": "photo"}, "Target"),
    ],
)
def test_pairs_are_found_with_their_direction_and_kind(tmp_path, forms, column):
    write(tmp_path, forms)
    df = sl.build_manifest(tmp_path)
    assert list(df) == ["Image", column, "Name"]
    assert df.iloc[:, :2].to_numpy().tolist() == [[f"{tmp_path}/{form.format(n)}" for form in forms] for n in range(12)]
    pd.testing.assert_frame_equal(sl.build_manifest(tmp_path, df.attrs["patterns"]), df)


@pytest.mark.parametrize(
    "forms",
    [
        ("SPLIT/images/{}.jpg", "SPLIT/masks/{}.png"),
        ("SPLIT_images/{}.jpg", "SPLIT_masks/{}.png"),
        ("images/SPLIT_{}.jpg", "masks/SPLIT_{}.png"),
        ("SPLIT/{}.jpg", "masks/{}.png"),
    ],
)
def test_a_published_split_has_the_usual_names(tmp_path, forms):
    for split, names in (("Training", range(12)), ("valid", range(12, 20))):
        write(tmp_path, {forms[0].replace("SPLIT", split): "photo", forms[1].replace("SPLIT", split): "ids"}, names)
    assert list(sl.build_manifest(tmp_path).Split) == ["train"] * 12 + ["val"] * 8


def test_a_folder_is_a_class_only_if_it_recurs_in_the_splits(tmp_path):
    for folder in ("train/cat", "train/dog", "train/owl", "test/cat", "test/dog", "test/owl"):
        write(tmp_path, {folder + "/{}.jpg": "photo"}, range(6), folder)
    assert list(sl.build_manifest(tmp_path)) == ["Image", "Split", "Class", "Name"]
    df = sl.build_manifest(tmp_path / "train")
    assert list(df) == ["Image", "Folder", "Name"]
    with pytest.raises(sl.ManifestError, match="group="):
        sl.split_manifest(df, (0.5, 0.5))


def test_many_classes_that_count_alike_do_not_hide_the_pairs(tmp_path):
    for letter in "abcdefghijklmnop":
        write(tmp_path / f"{letter}x", PAIR, range(4), letter)
    assert sl.build_manifest(tmp_path).attrs["patterns"]["Mask"] == "{Folder}/masks/{Name}.*"


def test_two_cameras_are_samples_if_each_has_a_target(tmp_path):
    for camera in ("cam1", "cam2"):
        write(tmp_path / camera, PAIR, range(10, 22))
    assert len(sl.build_manifest(tmp_path).Mask) == 24


def test_several_inputs_may_share_a_target(tmp_path):
    write(tmp_path, {"hazy/{}_1_0.8.png": "dark", "hazy/{}_2_0.9.png": "dark", "clear/{}.png": "photo"}, range(10, 22))
    df = sl.build_manifest(tmp_path)
    assert (len(df), df.Target.nunique()) == (24, 12)


@pytest.mark.parametrize("kind", ["binary", "photo", "depth"])
def test_equal_numbers_and_telling_names_make_no_pairs(tmp_path, kind):
    write(tmp_path, {"input/{}.jpg": "photo"})
    write(tmp_path, {"target/{}.png": kind}, scenes="other")
    assert offers(tmp_path, "no pairing")[0] == ["{Folder}/{Name}.*"]


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_few_strangers_are_not_paired_by_luck(tmp_path, count):
    for trial in range(20):
        write(tmp_path / str(trial), {"images/{}.jpg": "photo"}, range(count), f"one{trial}")
        write(tmp_path / str(trial), {"masks/{}.png": "binary"}, range(count), f"other{trial}")
        with pytest.raises(sl.ManifestError, match="no pairing"):
            sl.build_manifest(tmp_path / str(trial))


def test_four_clear_pairs_are_enough(tmp_path):
    write(tmp_path, PAIR, range(4))
    assert len(sl.build_manifest(tmp_path).Mask) == 4


def test_one_split_of_strangers_is_noticed(tmp_path):
    write(tmp_path / "train", PAIR, range(30))
    write(tmp_path / "test", {"images/{}.jpg": "photo"}, scenes="one")
    write(tmp_path / "test", {"masks/{}.png": "binary"}, scenes="other")
    offers(tmp_path, "every split")


@pytest.mark.parametrize("slip", [0, 1, 3])
def test_frames_must_be_in_step(tmp_path, slip):
    for frame in range(30):
        save(tmp_path / f"images/{frame}.png", np.roll(picture("photo", "film"), frame, 1))
        save(tmp_path / f"masks/{frame}.png", np.roll(picture("ids", "film"), frame + slip, 1))
    if slip:
        offers(tmp_path, "in doubt")
    else:
        assert len(sl.build_manifest(tmp_path)) == 30


def film(folder, speed, slip=0, wider=0, frames=18):
    """A disc that circles at `speed` pixels a frame. The mask of frame n is named n + `slip`."""
    down, across = np.mgrid[:128, :128]

    def distance(frame):
        turn = frame * speed / 30
        return np.hypot(down - 64 - 30 * np.sin(turn), across - 64 - 30 * np.cos(turn))

    for frame in range(frames):
        noise = np.random.default_rng(frame).normal(0, 3, down.shape)
        save(
            folder / f"images/{frame}.png", np.uint8(30 + down / 2 + 120 * (20.5 - distance(frame)).clip(0, 1) + noise)
        )
        save(folder / f"masks/{frame}.png", np.uint8(distance(frame - slip) < 20 + wider))


@pytest.mark.parametrize(("speed", "slip"), [(0.6, 1), (0.6, -1), (1, 1)])
def test_masks_that_are_numbered_one_frame_off_are_asked_about(tmp_path, speed, slip):
    film(tmp_path, speed, slip)
    offers(tmp_path, "check the numbering")


def test_a_slip_in_one_split_is_enough(tmp_path):
    film(tmp_path / "train", 1, frames=36)
    film(tmp_path / "val", 1, slip=1, frames=12)
    offers(tmp_path, "check the numbering")


@pytest.mark.parametrize(("speed", "wider"), [(0.15, 0), (0.6, 0), (3, 0), (0.3, 2), (1, 2)])
def test_sound_clips_open_however_slow_or_loosely_masked(tmp_path, speed, wider):
    film(tmp_path, speed, wider=wider)
    assert len(sl.build_manifest(tmp_path).Mask) == 18


@pytest.mark.slow
@pytest.mark.parametrize("slip", [1, -1])
def test_a_real_clip_that_is_one_frame_off_is_asked_about(tmp_path, real_data, slip):
    for folder, suffix, late in (("JPEGImages", "jpg", 0), ("Annotations", "png", slip)):
        (tmp_path / folder).mkdir()
        for n in range(1, 59):
            shutil.copy(real_data / f"chair/{folder}/frame_{n - late:06}.{suffix}", tmp_path / folder / f"{n}.{suffix}")
    offers(tmp_path, "check the numbering")


@pytest.mark.filterwarnings("ignore::seqloader.SeqloaderWarning")
def test_what_is_open_is_asked(tmp_path):
    write(tmp_path / "rivals", {**PAIR, "depth/{}.png": "depth"})
    assert sorted(offers(tmp_path / "rivals", "several ways")[:2]) == [
        ["images/{Name}.*", "depth/{Name}.*"],
        ["images/{Name}.*", "masks/{Name}.*"],
    ]
    write(tmp_path / "either", {"day/{}.png": "photo", "night/{}.png": "dark"})
    assert ["night/{Name}.*", "day/{Name}.*"] in offers(tmp_path / "either", "which picture")
    write(tmp_path / "misnamed", {"input/{}.png": "ids", "output/{}.png": "photo"})
    assert offers(tmp_path / "misnamed", "which picture")[0] == ["output/{Name}.*", "input/{Name}.*"]
    write(tmp_path / "depths/train", PAIR)
    write(tmp_path / "depths/test/hard", PAIR, range(4), "other")
    write(tmp_path / "depths/test/easy", PAIR, range(4), "third")
    assert len(offers(tmp_path / "depths", "several ways")) == 2


def test_a_deeper_split_is_joined_where_names_do_not_clash(tmp_path):
    write(tmp_path / "train", PAIR)
    write(tmp_path / "test/hard", PAIR, range(20, 32))
    assert list(sl.build_manifest(tmp_path).Split) == ["test"] * 12 + ["train"] * 12


def test_bad_files_do_no_harm_and_strays_are_reported(tmp_path):
    write(tmp_path, PAIR, range(16))
    (tmp_path / "images/1.jpg").write_bytes(b"")
    (tmp_path / "masks/2.png").write_bytes((tmp_path / "masks/2.png").read_bytes()[:60])
    save(tmp_path / "masks/3.png", np.zeros((1, 1), np.uint8))
    save(tmp_path / "teaser.png", picture("photo", "teaser"))
    with pytest.warns(sl.SeqloaderWarning, match=r"teaser\.png.*patterns="):
        assert len(sl.build_manifest(tmp_path).Mask) == 16


def test_archives_and_urls(tmp_path):
    write(tmp_path / "set/top", PAIR)
    url = f"memory://{uuid.uuid4().hex}"
    pytest.importorskip("fsspec").filesystem("memory").put(str(tmp_path / "set"), url, recursive=True)
    for root in (shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"), url):
        df = sl.build_manifest(root)
        assert list(df.Mask) == [f"{root}/top/masks/{n}.png" for n in range(12)]
        pd.testing.assert_frame_equal(sl.build_manifest(root, df.attrs["patterns"]), df)


def test_only_some_pictures_are_read(tmp_path, monkeypatch):
    write(tmp_path, PAIR, range(150))
    read, read_bytes = [], storage.read_bytes
    monkeypatch.setattr(storage, "read_bytes", lambda path, *more: read.append(path) or read_bytes(path, *more))
    assert len(sl.build_manifest(tmp_path)) == 150
    assert 0 < len(read) <= 96


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows"), [("chair", 60), ("ultrasound", 244), ("blood_cells", 150), ("lung_demo", 4)])
def test_real_sets_open_unaided(real_data, name, rows):
    df = sl.build_manifest(real_data / name)
    assert (list(df)[:2], len(df)) == (["Image", "Mask"], rows)
