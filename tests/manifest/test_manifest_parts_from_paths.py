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


def test_names_that_repeat_in_another_layout_warn_unless_group_is_given():
    df = described("{side}/{angle}/{kind}{part}.png")[["Model", "Wireframe"]]
    with pytest.warns(sl.SeqloaderWarning, match="group=") as caught:
        sl.split_manifest(df, (0.5, 0.5))
    assert len(caught) == 1
    sl.split_manifest(df, (0.5, 0.5), group=None)
    sl.split_manifest(described("{side}/{kind}/{kind}{angle}{part}.png")[["Model"]], (0.5, 0.5))


def test_paths_that_may_fit_by_chance_are_grouped_with_a_warning():
    df = described("data/{side}/camera{angle}/{kind}{part}.png")[["Model", "Wireframe"]]
    with pytest.warns(sl.SeqloaderWarning, match='group="Name"'):
        _, val = sl.split_manifest(df, (0.75, 0.25))
    assert len({path.rpartition("/")[2] for path in val.Model}) == 2
    assert val.equals(sl.split_manifest(df, (0.75, 0.25), group="Name")[1])


def checked_across_angles(folder, layout):
    df = described(f"{folder}/{layout}")
    for seed, path in enumerate(df.Model):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8), np.uint8)).save(path)
    held_out = df.Angle == "Angle 2"
    return sl.check_manifest([df[["Model"]][~held_out], df[["Model"]][held_out]], progress=False)


def test_the_check_reads_parts_from_paths(tmp_path):
    assert list(checked_across_angles(tmp_path, DEFAULT).problems.kind) == ["leak"] * 8


def test_the_check_warns_of_names_on_both_sides_in_another_layout(tmp_path):
    with pytest.warns(sl.SeqloaderWarning, match="group="):
        assert checked_across_angles(tmp_path, "{angle}/{kind}{part}.png").ok
