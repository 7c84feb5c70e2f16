"""Fields that would mislead, and the remedies that their messages name."""

import numpy as np
import pandas as pd
import pytest

import seqloader as sl


def test_geometry_leaves_a_weight_for_each_row_alone(df):
    transform = [sl.RandomCrop(4), sl.RandomAffine(translate=1)]
    sequence = sl.DataSequence(df, 48, "val", weights=sl.Values("Id", shape=(1, 1)), transform=transform)
    assert sequence[0][2].ravel().tolist() == list(range(48))


@pytest.mark.parametrize("moves", [{"transform": sl.Maybe(0.1, sl.RandomFlip())}, {"patches": sl.Patches(4)}])
@pytest.mark.parametrize(
    ("cell", "likeness"),
    [
        (np.zeros((8, 8)), "a map"),
        (np.zeros((3, 8, 8)), "a map"),
        (np.zeros((16, 16, 2)), "a map"),
        (np.zeros((5, 2)), "points"),
        ([0.1, 0.2, 0.5, 0.6], "boxes"),
        ([[5, 5, 2, 2], [-1, -1, -1, -1]], "boxes"),
    ],
)
def test_values_that_would_stay_behind_are_refused_unless_that_is_meant(df, moves, cell, likeness):
    df = df.assign(Target=[cell] * len(df))
    with pytest.raises(sl.ConfigError, match=f"looks like {likeness}.*fixed=True"):
        sl.DataSequence(df, targets=sl.Values("Target"), **moves)[0]
    for field, keywords in [
        (sl.Values("Target", fixed=True), moves),
        (sl.Values("Target"), {"transform": sl.ColorJitter()}),
    ]:
        np.testing.assert_array_equal(sl.DataSequence(df, targets=field, **keywords)[0][1][0], cell)


@pytest.mark.parametrize("cell", [[0, 0, 1, 1], [5.1, 3.5, 1.4, 0.2], [-0.5, 0.5, 0.5, 0.5], np.eye(4) * 2, np.eye(3)])
def test_classes_features_and_matrices_are_not_taken_for_boxes(df, cell):
    sequence = sl.DataSequence(df.assign(Y=[cell] * len(df)), targets=sl.Values("Y"), transform=sl.RandomFlip())
    np.testing.assert_array_equal(sequence[0][1][0], cell)


@pytest.mark.parametrize("read", [None, float], ids=["table", "read"])
def test_nan_is_refused_unless_it_is_meant(df, read):
    df = df[:3].assign(Mass=[1, np.nan, 2])
    with pytest.raises(sl.SeqloaderError, match=r"Row 1, column 'Mass'.*allow_nan=True"):
        sl.DataSequence(df, 3, "val", targets=sl.Values("Mass", read=read))[0]
    masses = sl.DataSequence(df, 3, "val", targets=sl.Values("Mass", read=read, allow_nan=True))[0][1]
    np.testing.assert_array_equal(masses, df["Mass"])


def test_matrices_come_back_from_parquet(df, tmp_path):
    pytest.importorskip("pyarrow")
    matrices = np.arange(24.0).reshape(2, 2, 2, 3)
    df[:2].assign(Pose=matrices.tolist()).to_parquet(tmp_path / "a.parquet")
    sequence = sl.DataSequence(pd.read_parquet(tmp_path / "a.parquet"), 2, "val", targets=sl.Values("Pose"))
    np.testing.assert_array_equal(sequence[0][1], matrices, strict=True)


def test_normalising_in_a_transform_is_not_told_to_cast(df):
    with pytest.raises(sl.SampleError, match=r"mean= and std=.*batch_transform") as caught:
        sl.DataSequence(df, transform=lambda sample, rng: {**sample, "Model": sample["Model"] / 255})[0]
    assert "astype" not in str(caught.value)


def test_the_default_fields_on_other_columns(df, tmp_path):
    df = df.rename(columns={"Model": "Photo"})
    with pytest.raises(sl.ManifestError, match="inputs="):
        sl.DataSequence(df)
    with pytest.raises(sl.ManifestError, match="fields="):
        sl.write_shards(df, tmp_path)


@pytest.mark.parametrize("cell", [["a", "b"], np.array([0, 1]), {"a"}, (0, 1)])
def test_a_label_refuses_several_classes(df, cell):
    with pytest.raises(sl.ManifestError, match=r"Row 1, column 'Tags'.*Values"):
        sl.DataSequence(df[:2].assign(Tags=[0, cell]), targets=sl.Label("Tags"))
