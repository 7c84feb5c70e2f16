import pickle

import numpy as np
import pandas as pd
import pytest
from painted import assert_same, numbers

import seqloader as sl


def rng(seed=0):
    return np.random.default_rng(seed)


def test_a_centre_crop_is_the_middle():
    pixels = np.arange(63, dtype=np.uint8).reshape(7, 9, 1)
    np.testing.assert_array_equal(sl.CenterCrop((4, 5))({"x": pixels}, rng())["x"], pixels[1:5, 2:7])


def test_a_resized_crop_is_antialiased_and_invents_no_id():
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 100))[..., None]
    sample = sl.RandomResizedCrop(16, (0.5, 1))({"x": stripes, "mask": stripes.astype(np.int32)}, rng())
    assert np.abs(sample["x"] - 127.5).max() < 8
    assert set(np.unique(sample["mask"])) == {0, 255}


@pytest.mark.parametrize("shape", [(300, 400), (100, 4000)])
def test_a_resized_crops_windows_keep_to_scale_and_ratio(shape):
    crop = sl.RandomResizedCrop(8, (0.2, 0.5), (0.5, 1.5))
    # Each pixel holds its own row and column, and those of the result are an eighth of the window apart.
    places = np.indices(shape, np.float32).transpose(1, 2, 0)
    sample = sl.Sample({"x": places}, {"x": sl.Image("x", "bands")}, {"x": "input"})
    results = np.array([crop(sample, rng(seed))["x"] for seed in range(100)])
    height, width = (results[:, 6, 6] - results[:, 1, 1]).T * 8 / 5
    assert len(set(results[:, 0, 0, 1].round())) > 50
    assert (width / height > 0.49).all() and (width / height < 1.52).all()
    if shape == (300, 400):
        shares = height * width / 120_000
        assert 0.19 < shares.min() < 0.23 and 0.47 < shares.max() < 0.51


@pytest.mark.parametrize("dtype, white", [("uint8", 255), ("uint16", 65535), ("float32", 1)])
@pytest.mark.parametrize("transform", [sl.RandomBlur(1.5), sl.RandomNoise(0.05)])
def test_blur_and_noise_reach_only_the_colours_of_inputs(transform, dtype, white):
    df = pd.DataFrame({"x": [(rng().uniform(0.3, 0.7, (48, 48, 4)) * white).astype(dtype)]})
    inputs = (sl.Image("x", "rgba"), sl.Image("x", "grayscale", name="gray"), sl.Image("x", "bands", name="bands"))
    fields = {"inputs": inputs, "targets": sl.Image("x", name="target")}
    (rgba, gray, bands), target = sl.DataSequence(df, 1, transform=transform, seed=0, **fields)[0]
    (plain, plain_gray, plain_bands), plain_target = sl.DataSequence(df, 1, **fields)[0]
    assert_same([rgba[..., 3], bands, target], [plain[..., 3], plain_bands, plain_target])
    for changed, before in ((rgba[..., :3], plain[..., :3]), (gray, plain_gray)):
        assert changed.mean() == pytest.approx(before.mean(), abs=0.004)
        if isinstance(transform, sl.RandomNoise):
            assert (changed - before).std() == pytest.approx(0.05, rel=0.06)
        else:  # What a Gaussian leaves of white noise.
            assert changed.std() / before.std() == pytest.approx(1 / (2 * 1.5 * np.pi**0.5), rel=0.25)


def test_noise_does_not_wrap_round():
    assert sl.RandomNoise(0.05)({"x": np.full((30, 30, 3), 255, np.uint8)}, rng())["x"].min() > 180


def whiten(sample, rng):
    assert sample["Wireframe"].dtype == np.int32
    sample["Model"][:] = sample["Wireframe"][:] = 255
    return sample


def test_maybe_runs_a_users_function_for_its_share(make_sequence, df):
    transform = sl.Maybe(0.8, [sl.RandomFlip(), sl.Maybe(0.5, whiten)])
    sequence = make_sequence(df, 48, "val", targets=sl.Mask("Wireframe"), transform=transform, seed=0)
    first = numbers(sequence[0][0])
    assert 10 < first.count(255) < 29
    assert all(number in (row, 255) for row, number in enumerate(first))
    assert numbers(sequence[0][0]) == first


def test_maybe_can_be_called_by_itself():
    sample = {"x": np.zeros((4, 4, 1), np.uint8)}
    assert [len(sl.Maybe(chance, sl.CenterCrop(2))(sample, rng())["x"]) for chance in (0, 1)] == [4, 2]


def test_maybe_names_its_function_in_states_and_errors(df):
    transform = pickle.loads(pickle.dumps(sl.Maybe(1, sl.Maybe(1, whiten))))
    sequence = sl.DataSequence(df, transform=transform)
    assert sequence.state_dict()["settings"]["transform"] == "Maybe(1.0, [Maybe(1.0, [whiten])])"
    with pytest.raises(sl.SampleError, match="the transform whiten failed"):
        sequence[0]


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: sl.Maybe(sl.RandomFlip(), 0.5), "probability"),
        (lambda: sl.Maybe(30, sl.RandomFlip()), "probability"),
        (lambda: sl.Maybe(0.5, []), "needs a transform"),
        (lambda: sl.Maybe(0.5, sl.RandomFlip), "function"),
        (lambda: sl.RandomBlur((2, 1)), "sigma"),
        (lambda: sl.RandomBlur("ab"), "sigma"),
        (lambda: sl.RandomNoise((0, 25)), "shares of white"),
        (lambda: sl.RandomResizedCrop(8, scale=(0.5, 2)), "scale"),
        (lambda: sl.RandomResizedCrop(8, ratio=(0, 1)), "ratio"),
        (lambda: sl.CenterCrop(0), "size"),
        (lambda: sl.RandomAffine(np.inf), "finite degrees"),
        (lambda: sl.RandomAffine(np.nan), "finite degrees"),
        (lambda: sl.RandomAffine(scale=(1e-200, 1)), "scale"),
        (lambda: sl.RandomAffine(scale=(1, np.inf)), "scale"),
    ],
)
def test_bad_arguments(make, words):
    with pytest.raises(sl.ConfigError, match=words):
        make()


@pytest.mark.parametrize(
    "keywords, words",
    [
        ({"size": 8, "transform": sl.CenterCrop(9)}, "does not fit"),
        ({"size": 8, "transform": sl.RandomCrop(9)}, "does not fit"),
        ({"patches": sl.Patches(4), "transform": sl.RandomCrop(5)}, "does not fit"),
        ({"size": 8, "transform": [sl.RandomResizedCrop(4), sl.RandomCrop(5)]}, "does not fit"),
        ({"transform": [sl.RandomResizedCrop(4), sl.CenterCrop(5)]}, "does not fit"),
        ({"size": 8, "transform": sl.Maybe(0.5, sl.RandomCrop(4))}, "cannot share a batch"),
        ({"size": 8, "targets": sl.Image("Wireframe", size=12), "transform": sl.CenterCrop(4)}, "same window"),
    ],
)
def test_crops_that_cannot_work_are_refused_at_once(df, keywords, words):
    with pytest.raises(sl.ConfigError, match=words):
        sl.DataSequence(df, **keywords)


def test_crops_that_can_work_are_not_refused(df):
    transform = [sl.Maybe(0.5, sl.RandomCrop(6)), sl.RandomResizedCrop(12), sl.CenterCrop(10)]
    assert sl.DataSequence(df, size=8, transform=transform)[0][0].shape == (32, 10, 10, 3)
