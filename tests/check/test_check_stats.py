import json
import os

import numpy as np
import pandas as pd
import pytest
from painted import painted_manifest, save

import seqloader as sl


def test_channels_equal_those_of_all_loaded_pixels_together(tmp_path):
    rng = np.random.default_rng(0)
    pictures = [rng.integers(0, 256, (4, 6, 3), np.uint8) // np.uint8([1, 2, 5]) for _ in range(30)]
    pictures += [rng.integers(0, 256, (20, 9, 4), np.uint8), rng.integers(0, 65536, (7, 7), np.uint16)]
    paths = [save(tmp_path / f"{row}.png", pixels) for row, pixels in enumerate(pictures)]
    stats = sl.manifest_stats(pd.DataFrame({"Photo": paths}))

    pixels = np.concatenate([sl.load_image(path).reshape(-1, 3) for path in paths], dtype=float)
    assert stats.channels["channel"].tolist() == ["red", "green", "blue"]
    np.testing.assert_allclose(stats.channels["mean"], pixels.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(stats.channels["std"], pixels.std(axis=0), atol=1e-6)
    assert stats.sizes.values.tolist() == [["Photo", 4, 6, 30], ["Photo", 20, 9, 1], ["Photo", 7, 7, 1]]
    assert stats.counts.to_dict("list") == {"rows": [32]} and "32 rows" in str(stats)


def test_counts_are_in_natural_order_and_keep_empty_cells(tmp_path):
    df = painted_manifest(tmp_path, 6, classes=1).assign(Angle=["10", "2", "2", "10", "2", None])
    stats = sl.manifest_stats(df)
    result = json.loads(json.dumps(stats.to_dict(), allow_nan=False))
    assert result["counts"] == [
        {"Class": "class0", "Angle": angle, "rows": rows} for angle, rows in (("2", 3), ("10", 2), (None, 1))
    ]
    gray = {"column": "Wireframe", "channel": "gray", "mean": 252.5 / 255, "std": np.std(range(6)) / 255}
    assert result["channels"][3:] == [pytest.approx(gray)]
    assert sl.manifest_stats(df, by="Id").counts["rows"].tolist() == [1] * 6


def test_numbers_are_counted_in_numeric_order(tmp_path):
    df = painted_manifest(tmp_path, 6).assign(Angle=[7.5, np.nan, -15, 7.25, -30, np.nan])
    counts = sl.manifest_stats(df, by="Angle").to_dict()["counts"]
    assert [tuple(count.values()) for count in counts] == [(-30, 1), (-15, 1), (7.25, 1), (7.5, 1), (None, 2)]


def test_unreadable_files_are_left_out_with_a_warning(tmp_path):
    df = painted_manifest(tmp_path, 3)
    for path in [df["Model"][0], *df["Wireframe"]]:
        os.remove(path)
    with pytest.warns(sl.SeqloaderWarning, match="Left out"):
        stats = sl.manifest_stats(df)
    assert stats.channels["mean"].tolist() == pytest.approx([1.5 / 255] * 3)
    assert "1 file of column 'Model'" in str(stats) and "3 files of column 'Wireframe'" in str(stats)


def test_class_names_stay_text_in_jupyter(tmp_path):
    shown = sl.manifest_stats(painted_manifest(tmp_path, 2).assign(Class="<b>"))._repr_html_()
    assert "&lt;b&gt;" in shown and "<b>" not in shown


def test_an_unknown_column_is_named(tmp_path):
    with pytest.raises(sl.ManifestError, match=r"'Kind'.*'Class'"):
        sl.manifest_stats(painted_manifest(tmp_path, 2), by="Kind")
