import json
import os

import numpy as np
import pandas as pd
import pytest
from painted import painted_manifest, save
from PIL import Image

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


def banded_masks(levels):
    """Three masks of 10×10 pixels. The second level has 10, 20 and 30 pixels, and only the first mask has the third."""
    masks = np.zeros((3, 10, 10), np.uint8)
    for row, mask in enumerate(masks):
        mask[: row + 1] = 1
    masks[0, -1, :5] = 2
    return np.asarray(levels, np.uint8)[masks]


def with_palette(indices):
    image = Image.fromarray(indices)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


COLORS = [(0, 0, 0), (255, 0, 0), (0, 0, 255)]


@pytest.mark.parametrize(
    ("masks", "field", "ids"),
    [
        (banded_masks([0, 128, 255]), "Truth", [0, 128, 255]),
        (banded_masks([(0, 0, 0), (1, 1, 1), (2, 2, 2)]), "Truth", [0, 1, 2]),
        (list(map(with_palette, banded_masks([0, 3, 7]))), "Truth", [0, 3, 7]),
        (banded_masks(COLORS), sl.Mask("Truth", ids=dict(zip(COLORS, (-1, 4, 300), strict=True))), [-1, 4, 300]),
    ],
)
def test_ids_are_those_that_a_mask_field_gives(tmp_path, masks, field, ids):
    df = pd.DataFrame({"Truth": [save(tmp_path / f"{row}.png", mask) for row, mask in enumerate(masks)]})
    stats = sl.manifest_stats(df, columns=field)
    expected = [
        {"column": "Truth", "id": id_, "pixels": pixels, "share": pixels / 300, "files": files}
        for id_, pixels, files in zip(ids, (235, 60, 5), (3, 3, 1), strict=True)
    ]
    assert json.loads(json.dumps(stats.to_dict()))["ids"] == stats.ids.to_dict("records") == expected
    assert "235" in str(stats) and "235" in stats._repr_html_()


def test_a_threshold_applies_and_a_mask_that_gives_no_ids_is_named():
    df = pd.DataFrame({"Truth": list(banded_masks([0, 128, 255]))})
    assert sl.manifest_stats(df, columns=sl.Mask("Truth", threshold=200)).ids["pixels"].tolist() == [295, 5]
    with pytest.warns(sl.SeqloaderWarning, match="ids of 1 picture of column 'Truth'. The first holds 255"):
        stats = sl.manifest_stats(df, columns=sl.Mask("Truth", ids={0: 0, 128: 1}))
    assert stats.ids["pixels"].tolist() == [150, 50]


def test_masks_have_ids_even_if_the_sampled_ones_are_all_empty():
    masks = np.zeros((200, 8, 8), np.uint8)
    masks[199, :2] = 1
    assert sl.manifest_stats(pd.DataFrame({"Truth": list(masks)})).ids["files"].tolist() == [200, 1]


def test_dark_scans_are_not_taken_for_blurred_masks(real_data):
    folder = real_data / "ultrasound/test"
    df = sl.build_manifest(folder, {"Scan": "images/{Name}.*", "Truth": "masks/{Name}.*"})
    assert set(sl.manifest_stats(df[:6]).ids["column"]) == {"Truth"}


def test_photos_and_drawings_have_no_ids():
    gray = np.random.default_rng(0).integers(0, 256, (3, 10, 10), np.uint8)
    columns = {
        "Gray": list(gray),
        "Black at first": [np.zeros((10, 10), np.uint8), *banded_masks(COLORS)[1:]],
        "Gif": list(map(with_palette, gray)),
        "Painted": list(banded_masks(COLORS)),
        "Depth": list(gray / 7),
        "Lines": [np.uint8(255 - 255 * np.eye(10))] * 3,
        "Wireframe": list(banded_masks([255, 0, 0])),
    }
    df = pd.DataFrame({name: np.fromiter(cells, object) for name, cells in columns.items()})
    stats = sl.manifest_stats(df, columns=list(columns))
    assert stats.ids.empty and list(stats.ids.columns) == ["column", "id", "pixels", "share", "files"]
    assert "Ids" not in str(stats) and ["Depth" in note and "bands" in note for note in stats.notes] == [True]
