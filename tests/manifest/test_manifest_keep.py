"""A split of a manifest that has grown."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("ignore::seqloader.SeqloaderWarning")

LAYOUTS = {
    "default": ("c{kind}/model/Angle {view}/{part}.png", {}),
    "folders": ("patient{part}/{view}.png", {"group": "{Part}/*"}),
    "rows": ("batch{view}/{part}.png", {"group": None}),
}


def manifest(root, layout, parts, views):
    rows = [(part, view) for part in parts for view in range(views)]
    paths = [f"{root}/{layout.format(kind=part % 2, part=part, view=view)}" for part, view in rows]
    return pd.DataFrame({"Model": paths, "Key": [f"{part}:{view}" for part, view in rows]})


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("root", ["/old/cad", "/mnt/new/place", "s3://bucket"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_no_part_changes_sides_when_data_grows_moves_and_is_saved(name, root, suffix, tmp_path):
    layout, options = LAYOUTS[name]
    old = []
    for side in sl.split_manifest(manifest("/old/cad", layout, range(20), 2), (0.5, 0.5), **options):
        sl.save_manifest(side, tmp_path / f"old.{suffix}")
        old.append(sl.load_manifest(tmp_path / f"old.{suffix}"))
    grown = manifest(root, layout, range(2, 62), 3).sample(frac=1, random_state=0)
    new = sl.split_manifest(grown, (0.8, 0.2), keep=old, seed=5, **options)
    assert [len(side) for side in new] == [144, 36]
    for before, after in zip(old, new, strict=True):
        assert set(before.Key) & set(grown.Key) <= set(after.Key)
        assert name == "rows" or set(after.Key.str.split(":").str[0].value_counts()) == {3}


@pytest.mark.parametrize("picture", [np.asarray, Image.fromarray])
def test_pictures_in_cells_are_recognised_after_saving(picture, tmp_path):
    cells = pd.Series([picture(np.full((2, 2), number, "uint8")) for number in range(20)], dtype=object)
    grown = pd.DataFrame({"Image": cells, "Key": range(20)})
    sl.save_manifest(grown[:10].drop(columns="Key"), tmp_path / "old.parquet")
    old = sl.load_manifest(tmp_path / "old.parquet")
    train, val = sl.split_manifest(grown, (0.8, 0.2), keep=(old[4:], old[:4]))
    assert val.Key.tolist() == [0, 1, 2, 3] and len(train) == 16


@pytest.mark.parametrize("seed", range(12))
def test_new_parts_bring_the_sides_as_near_as_any_deal_could(seed):
    sizes, shares = np.random.default_rng(seed).integers(1, 15, 9), np.array([0.6, 0.3, 0.1])
    df = pd.DataFrame({"Name": np.repeat(range(9), sizes)})
    keep = [df[df.Name == side].astype(str) for side in range(3)]
    rows = [len(side) for side in sl.split_manifest(df, shares, keep=keep)]
    deals = [np.bincount([0, 1, 2, *deal], sizes) for deal in product(range(3), repeat=6)]
    errors = np.square(np.array([rows, *deals]) - shares * len(df)).sum(axis=1)
    assert errors[0] == pytest.approx(errors.min())


def test_a_new_class_is_spread_over_the_sides():
    df = pd.DataFrame({"Class": np.repeat(["a", "b", "c"], 20), "Name": range(60)})
    _, val = sl.split_manifest(df, (0.75, 0.25), keep=sl.split_manifest(df[:30], (0.8, 0.2)))
    assert len(val) == 15 and val.Class.value_counts().between(4, 6).all()


def test_a_part_on_two_old_sides_is_refused_also_if_a_new_row_links_them():
    df = manifest("/cad", LAYOUTS["default"][0], range(4), 2)
    with pytest.raises(sl.ManifestError, match=r"two old sides: row 2 of keep\[0\].*row 0 of keep\[1\]"):
        sl.split_manifest(df, (0.5, 0.5), keep=(df[:3], df[3:]))
    pairs = pd.DataFrame({"Image": [f"/i/{n}.png" for n in "abca"], "Mask": [f"/m/{n}.png" for n in "abcb"]})
    with pytest.raises(sl.ManifestError, match="two old sides"):
        sl.split_manifest(pairs, (0.5, 0.5), keep=(pairs[:1], pairs[1:2]))


def test_an_old_split_that_does_not_fit_is_refused():
    df = pd.DataFrame({"Name": list("abcd")})
    for keep in (df, [df], ["train.csv", "val.csv"]):
        with pytest.raises(sl.ConfigError, match="keep takes 2 DataFrames"):
            sl.split_manifest(df, (0.5, 0.5), keep=keep)
    with pytest.raises(sl.ManifestError, match=r"no part of keep\[1\]"):
        sl.split_manifest(df[:3], (0.5, 0.5), keep=(df[:1], df[3:]))
    assert sl.split_manifest(df, (0.5, 0.5), keep=(df[:2], df[:0]))[1].Name.tolist() == ["c", "d"]
