import os
import unicodedata
import uuid
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
PAIR = {"Image": "img/{Name}.*", "Mask": "mask/{Name}.*"}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def pairs(folder, *names, class_name="Nut", angle="Angle 1"):
    for side in ("model", "wireframe"):
        touch(folder, *(f"{class_name}/{side}/{angle}/{name}.png" for name in names))


def file_names(column):
    return [Path(path).name for path in column]


def test_default_layout_gives_absolute_paths_then_text_placeholders(tmp_path, monkeypatch):
    pairs(tmp_path / "cad", "007")
    monkeypatch.chdir(tmp_path)
    assert sl.build_manifest("cad").to_dict("split", index=False) == {
        "columns": ["Model", "Wireframe", "Class", "Angle", "Name"],
        "data": [
            [f"{tmp_path}/cad/Nut/{side}/Angle 1/007.png" for side in ("model", "wireframe")]
            + ["Nut", "Angle 1", "007"]
        ],
    }


def test_a_file_without_a_partner_is_named_once_and_shifts_nothing(tmp_path):
    pairs(tmp_path, "a", "c", "e")
    touch(tmp_path, "Nut/model/Angle 1/b.png", "Nut/wireframe/Angle 1/d.png")
    with pytest.warns(sl.SeqloaderWarning, match=r"2 files .* no partner.*b\.png.*d\.png") as caught:
        df = sl.build_manifest(tmp_path, strict=False)
    assert len(caught) == 1
    assert file_names(df.Model) == file_names(df.Wireframe) == ["a.png", "c.png", "e.png"]
    with pytest.raises(sl.ManifestError, match=r"b\.png.*strict=False"):
        sl.build_manifest(tmp_path, strict=True)


@pytest.mark.parametrize(
    "files",
    [
        ["Nut/wireframe/Angle 1/b.png"],
        ["Nut/model/Angle 1/b.png", "Nut/wireframe/Angle 1/b_lines.png"],
        ["Bolt/model/b.png", "Bolt/wireframe/b.png"],
        ["Small/Bolt/model/1/b.png", "Small/Bolt/wireframe/1/b.png"],
        ["Bolt/models/1/b.png", "Bolt/wireframes/1/b.png"],
        ["Bolt/render/1/b.jpg", "Bolt/lines/1/b.png"],
        ["Bolt/model/1/b.png", "Bolt/wire frame/1/b.png"],
        ["Bolt/modle/1/b.png", "Bolt/wireframe/1/b.png"],
    ],
)
def test_what_loses_a_pair_is_refused(tmp_path, files):
    pairs(tmp_path, "a")
    touch(tmp_path, *files)
    for strict in (None, True):
        with pytest.raises(sl.ManifestError, match=f"{files[-1]}.*strict=False"):
            sl.build_manifest(tmp_path, strict=strict)
    with pytest.warns(sl.SeqloaderWarning, match=files[-1]):
        assert list(sl.build_manifest(tmp_path, strict=False).Name) == ["a"]


def test_a_class_of_single_pictures_is_not_lost(tmp_path):
    touch(tmp_path, "Nut/photos/a.png", "Bolt/photo/b.png")
    with pytest.raises(sl.ManifestError, match=r"Bolt/photo/b\.png"):
        sl.build_manifest(tmp_path, {"Image": "{Class}/photos/{Name}.*"})


@pytest.mark.parametrize(
    ("patterns", "files"),
    [
        (PAIR, "img/a mask/a img/b"),
        (dict(reversed(PAIR.items())), "img/a mask/a img/b"),
        ({"L": "l/{Name}.*", "R": "r/{Name}.*", "D": "d/{Name}.*"}, "l/a r/a d/a l/b r/b"),
        ({"I": "i/{City}/{Name}.*", "M": "gt/{City}/{Name}_ids.*"}, "i/x/a gt/x/a_ids gt/x/a_color"),
        ({"I": "i/{Name}_0.*", "M": "m/{Name}_0.*"}, "i/a_0 m/a_0 i/a_1 m/a_1"),
        ({"I": "train/i/{Name}.*", "M": "train/m/{Name}.*"}, "train/i/a train/m/a test/i/b test/m/b"),
        ({"I": "trainA/{Name}.*", "M": "trainB/{Name}.*"}, "trainA/a trainB/a testA/b testB/b"),
        ({"I": "{Split}/i/{Name}.*", "M": "{Split}/m/{Name}.*"}, "train/i/a train/m/a test/i/b"),
        (None, "N/model/1/a N/wireframe/1/a N/depth/1/a N/normal/1/a out/N/1/a out/N/2/a"),
        (None, "N/model/1/a N/wireframe/1/a out/N/1/a out/M/1/a"),
    ],
)
def test_what_loses_no_pair_is_left_out(tmp_path, patterns, files):
    touch(tmp_path, *(f"{name}.png" for name in files.split()))
    warnings.filterwarnings("ignore", ".*They are left out")
    assert list(sl.build_manifest(tmp_path, patterns).Name) == ["a"]


def test_inputs_without_a_target_are_counted(tmp_path):
    touch(tmp_path, "img/a.png", "mask/a.png", "img/b.png", "img/c.png")
    with pytest.warns(sl.SeqloaderWarning, match="2 files .* no partner"):
        sl.build_manifest(tmp_path, PAIR)
    with pytest.raises(sl.ManifestError, match=r"2 files .* no partner"):
        sl.build_manifest(tmp_path, PAIR, strict=True)


def test_two_files_for_one_cell_are_both_named(tmp_path):
    pairs(tmp_path, "a")
    touch(tmp_path, "Nut/model/Angle 1/a.jpg")
    with pytest.raises(sl.ManifestError, match=r"a\.jpg and .*a\.png"):
        sl.build_manifest(tmp_path)


def test_suffix_and_letter_case_of_fixed_folders_may_differ(tmp_path):
    touch(tmp_path, "Nut/Model/1/a.v2.JPG", "Nut/WIREFRAME/1/a.v2.png")
    df = sl.build_manifest(tmp_path)
    assert (file_names(df.Model), file_names(df.Wireframe), list(df.Name)) == (
        ["a.v2.JPG"],
        ["a.v2.png"],
        ["a.v2"],
    )


def test_clutter_is_passed_over(tmp_path):
    pairs(tmp_path, "a")
    pairs(tmp_path, "a", angle=".ipynb_checkpoints")
    pairs(tmp_path, "a", class_name="__MACOSX")
    clutter = ["._a.png", ".DS_Store", "Thumbs.db", "desktop.ini", "notes.txt", "a.txt", "README"]
    touch(tmp_path / "Nut/model/Angle 1", *clutter)
    touch(tmp_path / "Nut/wireframe/Angle 1", *clutter)
    touch(tmp_path, "overview.png")
    assert list(sl.build_manifest(tmp_path, strict=True).Name) == ["a"]


def test_any_name_pairs(tmp_path):
    root = tmp_path / "set [1] {x}*"
    names = ["螺母 (1)", "a[0]", "b{c}", "x+y", os.fsdecode(b"caf\xe9")]
    pairs(root, *names)
    touch(root, "Nut/model/Angle 1/écrou.png", unicodedata.normalize("NFD", "Nut/wireframe/Angle 1/écrou.png"))
    df = sl.build_manifest(root)
    assert set(df.Name) == {*names, "écrou"}
    assert all(map(os.path.isfile, [*df.Model, *df.Wireframe]))
    sl.save_manifest(df, tmp_path / "m.pkl")
    assert list(sl.load_manifest(tmp_path / "m.pkl").Model) == list(df.Model)


def test_links_are_followed_and_a_loop_ends(tmp_path):
    pairs(tmp_path / "elsewhere", "a")
    (tmp_path / "cad").mkdir()
    (tmp_path / "cad/Bolt").symlink_to(tmp_path / "elsewhere/Nut")
    (tmp_path / "elsewhere/Nut/model/loop").symlink_to(tmp_path / "cad")
    assert list(sl.build_manifest(tmp_path / "cad").Model) == [f"{tmp_path}/cad/Bolt/model/Angle 1/a.png"]


def test_rows_are_in_natural_order(tmp_path):
    for angle in ("Angle 10", "angle 3", "Angle 2"):
        pairs(tmp_path, "m10", "m9", angle=angle)
    df = sl.build_manifest(tmp_path)
    assert list(df.Angle[::2]) == ["Angle 2", "angle 3", "Angle 10"]
    assert list(df.Name[:2]) == ["m9", "m10"]


def test_shuffle_keeps_pairs_and_follows_the_seed(tmp_path):
    pairs(tmp_path, *map(str, range(30)))
    first, again, other = (sl.build_manifest(tmp_path, shuffle=True, seed=seed) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert list(first.Name) != list(other.Name)
    assert file_names(first.Model) == file_names(first.Wireframe) == [f"{name}.png" for name in first.Name]
    assert sorted(map(int, first.Name)) == list(first.index)
    unseeded = []
    for _ in range(2):
        np.random.seed(3)
        unseeded.append(list(sl.build_manifest(tmp_path, shuffle=True).Name))
    assert unseeded[0] == unseeded[1] != list(map(str, range(30)))


@pytest.mark.parametrize(
    ("patterns", "files", "row"),
    [
        ({"I": "{Name}.*", "M": "{Name}_mask.*"}, ["a.jpg", "a_mask.png"], ["a"]),
        ({"I": "{Name}.png", "M": "{Name}_m.*"}, ["a.png", "a_m.png"], ["a"]),
        ({"I": "{Name}_*.jpg", "M": "{Name}.png"}, ["a_b_0900.jpg", "a_b.png"], ["a_b"]),
        ({"I": "**/i/{Name}.*", "M": "m\\{Name}.*"}, ["x/y/i/a.jpg", "m/a.png"], ["a"]),
        ({"I": "{Name}/{Name}.jpg", "M": "{Name}/pose.npy"}, ["a/a.jpg", "a/pose.npy"], ["a"]),
        ({"I": "{Class}_{Name}_{Angle}.*"}, ["nut_m6_long_30.png"], ["nut", "m6_long", "30"]),
        ({"I": "{Class}/{Name}.jpg", "M": "m/{Name}-{Class}.png"}, ["c/a.jpg", "m/a-c.png"], ["c", "a"]),
    ],
)
def test_pattern_syntax(tmp_path, patterns, files, row):
    touch(tmp_path, *files)
    assert sl.build_manifest(tmp_path, patterns).values.tolist() == [[f"{tmp_path}/{name}" for name in files] + row]


def test_one_file_can_serve_several_rows(tmp_path):
    touch(tmp_path, "lit/a/day.png", "lit/a/night.png", "lines/a.png")
    df = sl.build_manifest(tmp_path, {"Wireframe": "lines/{Name}.*", "Model": "lit/{Name}/{Light}.*"})
    assert (list(df.Light), file_names(df.Wireframe)) == (["day", "night"], ["a.png", "a.png"])


@pytest.mark.parametrize("pattern", ["{Name}.*", "*.jpg"])
def test_side_by_side_pictures_need_one_pattern(tmp_path, pattern):
    touch(tmp_path, "10.jpg", "2.jpg", "notes.txt")
    assert file_names(sl.build_manifest(tmp_path, {"Image": pattern}).Image) == ["2.jpg", "10.jpg"]


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ("{Name}.png", "must map columns"),
        ({}, "must map columns"),
        ({"I": "{Name.png"}, "stray brace"),
        ({"I": "/data/{Name}.png"}, "relative"),
        ({"Name": "{Name}.png"}, "both a path column and a placeholder"),
        ({"I": "i/*.png", "M": "m/*.png"}, "nothing to pair"),
        ({"I": "i/{Name}.png", "M": "m/{name}.png"}, "Spell them alike"),
        ({"I": "a{Name}.png", "M": "{Name}b.png"}, "fits both"),
    ],
)
def test_bad_patterns_are_explained(tmp_path, patterns, message):
    touch(tmp_path, "a1b.png")
    with pytest.raises(sl.SeqloaderError, match=message):
        sl.build_manifest(tmp_path, patterns)


def test_wrong_folders_are_explained(tmp_path):
    with pytest.raises(sl.ManifestError, match="holds no files"):
        sl.build_manifest(tmp_path)
    with pytest.raises(sl.ManifestError, match="not a folder"):
        sl.build_manifest(tmp_path / "typo")
    pairs(tmp_path / "cad", "a")
    with pytest.raises(sl.ManifestError, match=r"fits 0 files.*leave them out"):
        sl.build_manifest(tmp_path, PAIR)
    pd.testing.assert_frame_equal(sl.build_manifest(tmp_path), sl.build_manifest(tmp_path / "cad"))


@pytest.mark.parametrize("suffix", ["pkl", "csv", "parquet"])
def test_urls_build_save_and_travel(suffix):
    files = pytest.importorskip("fsspec").filesystem("memory")
    bucket = f"memory://{uuid.uuid4().hex}"
    files.pipe({f"{bucket}/old/{side}/{name}.png": b"x" for side in ("img", "mask") for name in "ab"})
    df = sl.build_manifest(f"{bucket}/old/", PAIR)
    assert list(df.Mask) == [f"{bucket}/old/mask/{name}.png" for name in "ab"]
    sl.save_manifest(df, f"{bucket}/old/lists/relative.{suffix}", relative=True)
    sl.save_manifest(df, f"{bucket}/absolute.{suffix}")
    pd.testing.assert_frame_equal(sl.load_manifest(f"{bucket}/absolute.{suffix}"), df)
    files.mv(f"{bucket}/old", f"{bucket}/new", recursive=True)
    moved = sl.build_manifest(f"{bucket}/new", PAIR)
    pd.testing.assert_frame_equal(sl.load_manifest(f"{bucket}/new/lists/relative.{suffix}"), moved)
    pd.testing.assert_frame_equal(sl.load_manifest(f"{bucket}/absolute.{suffix}", root=f"{bucket}/new"), moved)


def test_real_layouts(real_data):
    cad = sl.build_manifest(real_data / "cad_parts", strict=True)
    assert (len(cad), cad.Name.nunique(), len(sl.class_names(cad))) == (420, 35, 8)
    assert [path.replace("/model/", "/wireframe/") for path in cad.Model] == list(cad.Wireframe)
    chair = sl.build_manifest(real_data / "chair", {"Image": "JPEGImages/{Name}.jpg", "Mask": "Annotations/{Name}.png"})
    assert file_names(chair.Mask) == [f"frame_{number:06}.png" for number in range(60)]
    lungs = sl.build_manifest(real_data / "lung_demo/Data", {"img": "{Name}.*", "mask": "{Name}-mask.*"})
    assert file_names(lungs["mask"]) == [f"{number}-mask.png" for number in range(1, 5)]
    pd.testing.assert_frame_equal(sl.load_manifest(real_data / "lung_demo/idx.csv"), lungs[["img", "mask"]])
