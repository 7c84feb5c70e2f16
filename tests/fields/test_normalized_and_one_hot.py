import numpy as np
import pandas as pd
import pytest
from painted import flat, random_manifest

import seqloader as sl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return random_manifest(tmp_path_factory.mktemp("photos"), 6)


def test_mean_std_and_one_hot_on_every_source(make_sequence, photos):
    plain, ids = sl.DataSequence(photos, 6, "val", targets=sl.Mask("Mask"))[0]
    image, mask = sl.Image("Model", value_range=(-1, 1), mean=MEAN, std=STD), sl.Mask("Mask", one_hot=3)
    sequence = make_sequence(photos, 6, "val", inputs=image, targets=mask)
    for images, masks in (sequence[0], sequence[0]):
        np.testing.assert_allclose(images, (plain * 2 - 1 - MEAN) / STD, atol=2e-6)
        np.testing.assert_array_equal(masks, np.eye(3, dtype=np.float32)[ids[..., 0]], strict=True)
    np.testing.assert_allclose(image.unscale(images), plain, atol=1e-6)
    assert image.unscale(images).dtype == plain.dtype
    np.testing.assert_array_equal(mask.unscale(masks), ids, strict=True)


@pytest.mark.parametrize("dtype, white", [("uint16", 65535), ("float32", 1)])
@pytest.mark.parametrize("mean, std", [(np.arange(5), None), (None, 2), (0.5, [1, 2, 3, 4, 5])])
def test_bands_are_normalized(dtype, white, mean, std):
    bands = np.random.default_rng(0).uniform(0, 900, (4, 4, 5)).astype(dtype)
    field = sl.Image("x", "bands", mean=mean, std=std)
    (batch,) = sl.DataSequence(pd.DataFrame({"x": [bands]}), inputs=field, targets=None)[0]
    np.testing.assert_allclose(batch[0], (bands / white - (0 if mean is None else mean)) / (std or 1), rtol=1e-5)


def test_bands_of_another_count_are_an_error(photos):
    with pytest.raises(sl.SampleError, match=r"has 3 channels, but mean= .* has 2"):
        sl.DataSequence(photos, inputs=sl.Image("Model", "bands", mean=(0, 1)))[0]


@pytest.mark.parametrize("ignore_id", [255, -1, 0])
def test_the_ignore_id_gives_zeros_also_with_views(ignore_id):
    df = pd.DataFrame({"x": [np.array([[1, 2, ignore_id]])] * 2})
    field = sl.Mask("x", one_hot=3, ignore_id=ignore_id)
    (masks,) = sl.DataSequence(df, inputs=field, targets=None, views=sl.Views(2, group=()))[0]
    assert masks.shape == (2, 2, 1, 3, 3)
    assert (masks == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]).all()
    assert (field.unscale(masks)[..., 0] == [1, 2, ignore_id]).all()


@pytest.mark.parametrize("stray", [3, -1])
def test_an_id_outside_the_classes_names_its_row(stray):
    df = pd.DataFrame({"x": [np.array([[0, id_]]) for id_ in (1, 2, stray, 0)]})
    with pytest.raises(sl.SampleError, match=f"Row 2.*the id {stray}, but one_hot=3"):
        sl.DataSequence(df, 4, "val", inputs=sl.Mask("x", one_hot=3), targets=None)[0]


def test_unscale_takes_a_models_outputs():
    outputs = np.array([[[-51.0], [0.4], [510.0]]])
    np.testing.assert_allclose(sl.Image("x", dtype="uint8").unscale(outputs), outputs / 255, rtol=1e-6)
    assert sl.Mask("x").unscale(outputs).tolist() == [[[0], [1], [1]]]


@pytest.mark.parametrize("ignore_id", [None, 0])
def test_the_native_pipeline_gives_the_same(photos, tmp_path, ignore_id):
    image, mask = sl.Image("Model", mean=MEAN, std=STD), sl.Mask("Mask", one_hot=2, ignore_id=ignore_id)
    sl.write_shards(photos, tmp_path, fields=(image, mask), codec="raw")
    native = flat(list(sl.tfrecord_dataset(tmp_path, 4, "val", inputs=image, targets=mask)))
    exact = flat(list(sl.DataSequence(photos, 4, "val", inputs=image, targets=mask)))
    for array, other in zip(native, exact, strict=True):
        assert (array.shape, array.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(array, other, atol=1e-6)


def test_the_native_pipeline_refuses_an_id_outside_the_classes(df, tmp_path):
    mask = sl.Mask("Model", one_hot=3)
    sl.write_shards(df[:4], tmp_path, fields=[mask], codec="raw")
    with pytest.raises(Exception, match="an id outside 0 to 2"):
        list(sl.tfrecord_dataset(tmp_path, 4, "val", inputs=mask, targets=None))


def test_the_keywords_show_in_a_repr_only_when_given():
    assert [repr(sl.Image("x")), repr(sl.Mask("x"))] == ["Image('x')", "Mask('x')"]
    assert repr(sl.Image("x", mean=np.zeros(3), std=2)) == "Image('x', mean=(0.0, 0.0, 0.0), std=2.0)"


@pytest.mark.parametrize(
    "field, keywords, words",
    [
        (sl.Image, {"mean": 0.5, "dtype": "uint8"}, "float32"),
        (sl.Image, {"std": (1, 0, 1)}, "above 0"),
        (sl.Image, {"mean": "imagenet"}, "one number"),
        (sl.Image, {"mean": MEAN, "color_mode": "grayscale"}, "3 numbers"),
        (sl.Image, {"mean": MEAN, "std": (1, 2), "color_mode": "bands"}, "differ in length"),
        (sl.Mask, {"one_hot": True}, "number of classes"),
        (sl.Mask, {"one_hot": 2, "dtype": "uint8"}, "float32"),
        (sl.Mask, {"one_hot": 2, "ids": {0: 0, 255: 2}}, "the id 2"),
    ],
)
def test_bad_arguments(field, keywords, words):
    with pytest.raises(sl.ConfigError, match=words):
        field("x", **keywords)
