"""Fields that would mislead, and the remedies that their messages name."""

import warnings

import numpy as np
import pytest

import seqloader as sl


def warnings_of(df, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(sl.DataSequence(df, 8, seed=0, **keywords))
    return [str(warning.message) for warning in caught if warning.category is sl.SeqloaderWarning]


def test_a_weight_for_each_row_warns_only_on_a_picture(df):
    (message,) = warnings_of(df, weights=sl.Values("Id"))
    assert "shape=(1, 1)" in message
    targets = {"lines": sl.Image("Wireframe"), "id": sl.Label("Id")}
    weights = {"id": sl.Values("Id", name="a"), "lines": sl.Values("Id", shape=(1, 1), name="b")}
    assert not warnings_of(df, targets=targets, weights=weights)


def test_geometry_leaves_a_weight_for_each_row_alone(df):
    transform = [sl.RandomCrop(4), sl.RandomAffine(translate=1)]
    sequence = sl.DataSequence(df, 48, "val", weights=sl.Values("Id", shape=(1, 1)), transform=transform)
    assert sequence[0][2].ravel().tolist() == list(range(48))


@pytest.mark.parametrize(
    ("shape", "field"), [((8, 8), "Image"), ((3, 8, 8), "Image"), ((16, 16, 2), "Image"), ((5, 2), "Points")]
)
def test_values_that_geometry_leaves_behind_warn(df, shape, field):
    df = df.assign(Target=[np.zeros(shape)] * len(df))
    (message,) = warnings_of(df, targets=sl.Values("Target"), transform=sl.RandomCrop(4))
    assert f"read it with {field}" in message
    assert not warnings_of(df, targets=sl.Values("Target"), transform=sl.ColorJitter())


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
