import ast
import hashlib
import re
import uuid
from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
DEFAULT = "cad/{kind}/{side}/Angle {angle}/p{part}.png"


def described(layout):
    rows = []
    for kind, angle, part in product(["Bolt", "Cog"], range(3), range(4)):
        paths = [layout.format(kind=kind, side=side, angle=angle, part=part) for side in ("model", "wireframe")]
        rows.append([*paths, kind, f"Angle {angle}", f"p{part}"])
    return pd.DataFrame(rows, columns=["Model", "Wireframe", "Class", "Angle", "Name"])


@pytest.mark.parametrize("layout", [DEFAULT, r"C:\cad\{kind}\{side}\{angle}\p{part}.PNG", "s3://b/" + DEFAULT])
@pytest.mark.parametrize("kept", [["Model", "Wireframe"], ["Wireframe"], ["Model", "Wireframe", "Class"]])
def test_paths_alone_split_as_the_full_manifest_does(layout, kept):
    df = described(layout)
    splits = zip(sl.split_manifest(df[kept], (0.75, 0.25)), sl.split_manifest(df, (0.75, 0.25)), strict=True)
    for found, expected in splits:
        pd.testing.assert_frame_equal(found, expected[kept])


def test_a_stray_row_does_not_hide_the_layout():
    df = described(DEFAULT)
    df.loc[0, "Model"] = None
    train, val = (df.loc[side.index] for side in sl.split_manifest(df[["Model", "Wireframe"]], (0.75, 0.25)))
    assert set(train.Class + train.Name).isdisjoint(val.Class + val.Name)


def choices(*arguments):
    with pytest.raises(sl.ManifestError, match="may show one subject") as caught:
        sl.split_manifest(*arguments)
    return [ast.literal_eval(text) for text in re.findall(r'group=("[^"]*"|None)', str(caught.value))]


def views_of_bolts(layout):
    rows = product(range(12), enumerate(["front", "side", "top"]))
    paths = [
        layout.format(part=f"bolt{part:02}", view=view, word=word, letter="abc"[view], row=part * 3 + view)
        for part, (view, word) in rows
    ]
    return pd.DataFrame({"Image": paths})


def leaks(splits):
    train, val = (set(side.index // 3) for side in splits)
    return bool(train & val)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        "view{view}/{part}.png",
        "{part}/{view}.png",
        r"C:\scans\{part}\images\{row}.png",
        "{part}_visit{view}/{row}.png",
        "all/{part}_{view}.png",
        "all/{part}-{word}.png",
        "all/{word}_{part}.png",
        "all/{row}_{part}.png",
        "all/{part}v{view}.png",
        "all/{part}{letter}.png",
        "all/scan_{part}_{view}_{row}.npy",
        "C/model/Angle {view}/{part}_{view}.png",
        "C/model/Angle {view}/{word} {part}.png",
    ],
)
def test_parts_in_doubt_are_refused_with_choices_that_work(layout, named):
    df = views_of_bolts(layout)
    if named:
        df["Name"] = df.Image.str.extract(r"([^/\\]+)\.\w+$")
    *offered, last = choices(df, (0.75, 0.25))
    assert not all(leaks(sl.split_manifest(df, (0.75, 0.25), group=group)) for group in offered)
    assert last is None and len(sl.split_manifest(df, (0.75, 0.25), group=None)[1]) == 9


def test_paths_that_may_fit_the_default_layout_by_chance_are_in_doubt():
    assert choices(views_of_bolts("data/model/{part}/{view}.png"), (0.75, 0.25)) == ["Angle", "Name", None]


@pytest.mark.parametrize("labels", [list("abc") * 12, np.arange(36) / 7, [f"masks/{row}.png" for row in range(36)]])
def test_labels_that_vary_within_a_subject_do_not_hide_it(labels):
    assert "{Part}/*" in choices(views_of_bolts("{part}/{row}.png").assign(Label=labels), (0.75, 0.25))


def test_a_column_of_subjects_is_offered():
    df = views_of_bolts("all/{row}.png").assign(patient_id=np.arange(36) // 3)
    assert choices(df, (0.75, 0.25)) == ["patient_id", None]


@pytest.mark.parametrize("layout", ["{part}/{view}.png", "all/{part}_{view}.png", "all/{row}.png", "{view}/{part}.png"])
def test_a_name_with_views_is_a_part(layout):
    df = views_of_bolts(layout).assign(Name=[f"bolt{row // 3:02}" for row in range(36)], View=list("012") * 12)
    assert not leaks(sl.split_manifest(df, (0.75, 0.25)))


@pytest.mark.parametrize(
    "name",
    [
        "frame_{:04}".format,
        "{}".format,
        "{}_AB".format,
        "ADE_train_{:08}".format,
        "img{}".format,
        lambda number: hashlib.sha256(bytes(number)).hexdigest()[:8],
        lambda number: str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))),
        lambda number: f"{number}/image",
    ],
)
def test_plain_names_are_split_unasked(name):
    df = pd.DataFrame({"Image": [f"images/{name(number)}.png" for number in range(400)], "Weight": [1, 2] * 200})
    found, row_by_row = (sl.split_manifest(rows, (0.8, 0.2))[1] for rows in (df, df[["Weight"]]))
    assert found.index.equals(row_by_row.index)


def test_files_from_two_roots_are_told_apart_by_their_nearest_folders():
    df = pd.DataFrame({"Image": [f"{['/mnt/disk/sets/cells', '/tmp/more'][row % 2]}/{row}.png" for row in range(20)]})
    assert choices(df, (0.75, 0.25)) == ["{Part}/*", None]


def test_one_folder_that_feeds_two_whole_splits_may_be_a_subject():
    splits = [
        pd.DataFrame({"Image": [f"/mnt/clips/{clip}/{side}{row}.png" for row in range(4)]})
        for side, clip in enumerate(["cat", "cat", "dog"])
    ]
    with pytest.raises(sl.ManifestError, match="group="):
        sl.check_manifest(splits)


def test_the_folders_that_whole_splits_came_from_are_no_subjects():
    folders = ["/mnt/sets/train", "/mnt/sets/train", "/tmp/test"]
    splits = [
        pd.DataFrame({"Image": [f"{folder}/{side}{row}.png" for row in range(4)], "Split": folder.split("/")[-1]})
        for side, folder in enumerate(folders)
    ]
    assert set(sl.check_manifest(splits).problems.kind) == {"missing"}
    with pytest.raises(sl.ManifestError, match='group="patient"'):
        sl.check_manifest([df.assign(patient=number) for df, number in zip(splits, (1, 1, 2), strict=True)])


def test_class_folders_are_no_subjects():
    rows = [(f"{kind}/{kind}_{number}.png", kind) for kind, number in product(["cat", "dog"], range(10))]
    assert len(sl.split_manifest(pd.DataFrame(rows, columns=["Image", "Class"]), (0.8, 0.2))[1]) == 4
    assert len(sl.split_manifest(pd.DataFrame(rows, columns=["Image", "Pet"]), (0.8, 0.2), stratify="Pet")[1]) == 4


@pytest.mark.parametrize("group", [..., None])
@pytest.mark.parametrize("target", ["gt/{part}.png", "volumes/{part}.nii.gz"])
def test_rows_that_share_a_file_stay_together(group, target):
    df = views_of_bolts("light{view}/{part}.png").assign(Target=views_of_bolts(target).Image, Style="style.png")
    assert not leaks(sl.split_manifest(df, (0.75, 0.25), group=group))


def test_rows_that_hold_one_picture_stay_together():
    df = pd.DataFrame({"Image": [bytes([row // 3]) for row in range(36)]})
    assert not leaks(sl.split_manifest(df, (0.75, 0.25)))


def test_a_shared_file_changes_only_the_splits_that_would_separate_it():
    distinct = pd.DataFrame({"Image": [f"{number}.png" for number in range(20)]})
    repeated = distinct.replace("19.png", "./0.png")
    kept = []
    for seed in range(10):
        before, after = (set(sl.split_manifest(df, (0.6, 0.4), seed=seed)[1].index) for df in (distinct, repeated))
        assert len(after & {0, 19}) != 1
        if len(before & {0, 19}) != 1:
            kept.append(before == after)
    assert kept and all(kept)


def test_a_published_split_is_refused_with_the_line_that_selects_its_training_rows():
    df = views_of_bolts("{row}.png").assign(split=["test"] * 20 + ["Training"] * 16)
    with pytest.raises(sl.ManifestError, match="'split'") as caught:
        sl.split_manifest(df, (0.75, 0.25), group=None)
    training = eval(re.search(r"df\[df.*?'\](?=,)", str(caught.value))[0], {"df": df})
    assert [len(side) for side in sl.split_manifest(training, (0.75, 0.25))] == [12, 4]


@pytest.mark.parametrize(
    ("layout", "group"), [("all/{part}_{view}.png", "{Part}_*"), ("{part}_{view}/{row}.png", "{Part}_*/*")]
)
def test_a_name_without_the_patterns_rest_joins_its_stem(layout, group):
    df = views_of_bolts(layout).replace("_0", "", regex=True)
    assert not leaks(sl.split_manifest(df, (0.75, 0.25), group=group))


def test_a_pattern_that_fits_nothing_is_refused():
    with pytest.raises(sl.ManifestError, match="fits the end of no path"):
        sl.split_manifest(views_of_bolts("{row}.png"), (0.75, 0.25), group="{Part}_*")


def test_implied_columns_can_be_named():
    df = described(DEFAULT)
    assert sl.class_names(df[["Model", "Name"]]) == ["Bolt", "Cog"]
    held_out = sl.split_manifest(df[["Model", "Wireframe"]], (0.67, 0.33), group="Angle", stratify="Class")[1]
    assert df.Angle[held_out.index].nunique() == 1


def checked_across_angles(folder, layout):
    df = described(f"{folder}/{layout}")
    for seed, path in enumerate(df.Model):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8), np.uint8)).save(path)
    held_out = df.Angle == "Angle 2"
    return sl.check_manifest([df[["Model"]][~held_out], df[["Model"]][held_out]], progress=False)


def test_the_check_reads_parts_from_paths(tmp_path):
    assert list(checked_across_angles(tmp_path, DEFAULT).problems.kind) == ["leak"] * 8
