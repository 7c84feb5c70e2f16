from pathlib import Path

import numpy as np
import pytest

import seqloader as sl

FIXTURES = Path(__file__).parents[1] / "fixtures"
RAGGED = [[[1, 2], [3.5, 4]], [], [[7, 0]]]
UNUSED = [np.nan, np.nan]
PADDED = np.array([[[1, 2], [3.5, 4]], [UNUSED, UNUSED], [[7, 0], UNUSED]], np.float32)


def points_of(df, **keywords):
    return sl.DataSequence(df, 3, "val", targets=sl.Points("At", **keywords))[0][1]


def test_ragged_cells_are_padded_on_every_source(make_sequence, df):
    sequence = make_sequence(df[:3].assign(At=RAGGED), 3, "val", size=16, targets=sl.Points("At", max_count=2))
    np.testing.assert_array_equal(sequence[0][1], PADDED * 2 + 0.5, strict=True)


@pytest.mark.parametrize("suffix, form", [("parquet", list), ("pkl", list), ("pkl", np.array)])
def test_points_survive_a_saved_manifest_and_then_packing(df, tmp_path, suffix, form):
    sl.save_manifest(df[:3].assign(At=[form(cell) for cell in RAGGED]), tmp_path / f"points.{suffix}")
    loaded = sl.load_manifest(tmp_path / f"points.{suffix}")
    np.testing.assert_array_equal(points_of(loaded, max_count=2), PADDED)
    field = sl.Points("At", max_count=2)
    sl.write_shards(loaded, tmp_path / "set", size=4, fields=[sl.Image("Model"), field])
    np.testing.assert_array_equal(
        sl.TFRecordSequence(tmp_path / "set", 3, "val", targets=field)[0][1], PADDED / 2 - 0.25
    )


def test_a_point_beside_the_picture_is_nan(df):
    points = points_of(df[:1].assign(At=[[[7.5, -0.5], [8, 3], [np.nan, 1]]]))
    np.testing.assert_array_equal(points[0], [[7.5, -0.5], UNUSED, UNUSED])


@pytest.mark.parametrize(
    "cells, keywords, words",
    [
        (RAGGED, {}, "Row 1.*max_count=2"),
        (RAGGED, {"max_count": 1}, "Row 0.*max_count=2"),
        ([[], [1, 2], []], {"max_count": 2}, "Row 1.*no list of points"),
        ([[], [], [[1, 2, 3]]], {"max_count": 2}, "Row 2.*no list of points"),
        (["[[1, 2]]"] * 3, {}, "Row 0.*is text.*json.loads"),
        ([[], None, []], {"max_count": 2}, "Row 1.*no list of points"),
    ],
)
def test_bad_cells_name_their_row(df, cells, keywords, words):
    with pytest.raises(sl.ManifestError, match=words):
        points_of(df[:3].assign(At=cells), **keywords)


def test_points_need_a_picture(df):
    with pytest.raises(sl.ConfigError, match="no picture to lie on"):
        sl.DataSequence(df[:3].assign(At=RAGGED), inputs=sl.Points("At", max_count=2), targets=None)


def test_the_resized_shards_of_the_release_are_refused():
    with pytest.raises(sl.ConfigError, match="Pack them again"):
        sl.TFRecordSequence(FIXTURES / "shards_v1", targets=sl.Points("At"))


def test_a_cache_folder_gives_the_same_points(df, tmp_path):
    keywords = {"size": 16, "targets": sl.Points("At", max_count=2), "cache": tmp_path / "cache"}
    for _ in ("written", "read"):
        points = sl.DataSequence(df[:3].assign(At=RAGGED), 3, "val", **keywords)[0][1]
        np.testing.assert_array_equal(points, PADDED * 2 + 0.5)
