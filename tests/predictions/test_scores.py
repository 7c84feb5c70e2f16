"""`scores`, against scikit-image, scikit-learn and plain counting."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from painted import random_manifest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics import accuracy_score, f1_score, jaccard_score, pairwise_distances

import seqloader as sl


def sequence_of(guesses, targets, field, batch_size=2, columns=None, **settings):
    """The inputs are the guesses, so that `same` predicts them."""
    df = pd.DataFrame({"Guess": list(guesses), "Target": list(targets), **(columns or {})})
    return sl.DataSequence(df, batch_size, "val", inputs=sl.Image("Guess", "bands"), targets=field, **settings)


def same(batch):
    return batch


def photos(count, *shape):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)


@pytest.mark.parametrize(("mode", "shape"), [("rgb", (23, 31, 3)), ("grayscale", (130, 1100, 1))])
def test_images_score_as_in_scikit_image(mode, shape):
    targets = photos(3, *shape)
    targets[2] = 255
    guesses = np.float32(targets / 255 + np.random.default_rng(1).normal(0, 0.02, targets.shape))
    field = sl.Image("Target", mode, value_range=(-1, 1))
    scores = sequence_of(guesses, targets, field).scores(lambda batch: 2 * batch - 1)
    assert list(scores) == ["Guess", "Target", "mae", "psnr", "ssim"]
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 2}
    for row, target, guess in zip(scores.itertuples(), targets / 255, np.float64(guesses), strict=True):
        assert row.mae == pytest.approx(np.abs(target - guess).mean(), abs=1e-6)
        assert row.psnr == pytest.approx(peak_signal_noise_ratio(target, guess, data_range=1), abs=1e-3)
        assert row.ssim == pytest.approx(structural_similarity(target, guess, data_range=1, **window), abs=1e-4)


@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_a_small_prediction_is_compared_with_the_whole_file(fit):
    stripes = np.tile(np.uint8([0, 255]), (2, 16, 16))[..., None]
    scores = sequence_of(stripes, stripes, sl.Image("Target", "grayscale"), size=8, fit=fit).scores(same, ["mae"])
    assert scores["mae"].tolist() == pytest.approx([0.5, 0.5], abs=0.01)


def test_a_target_smaller_than_its_input_is_not_blurred():
    targets = photos(2, 12, 12, 3)
    sequence = sequence_of(targets.repeat(2, 1).repeat(2, 2), targets, sl.Image("Target"))
    assert sequence.scores(lambda batch: batch[:, ::2, ::2])["mae"].max() < 1e-6


@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_resized_shards_are_scored_with_what_they_store(tmp_path, fit):
    pictures = list(photos(3, 30, 40, 3))
    fields = {"inputs": sl.Image("Guess"), "targets": sl.Image("Target")}
    df = pd.DataFrame({"Guess": pictures, "Target": pictures})
    sl.write_shards(df, tmp_path / "shards", fields=list(fields.values()), size=16, fit=fit)
    scores = sl.TFRecordSequence(tmp_path / "shards", 2, "val", **fields).scores(same)
    assert scores["mae"].max() < 1e-6 and scores["ssim"].min() > 0.9999


@pytest.mark.parametrize(("paper", "ink"), [(255, 0), (0, 255), (255, 170), (50, 150)])
def test_line_f1_forgives_a_small_shift_on_any_paper(paper, ink):
    wanted, drawn = np.zeros((2, 5, 240, 320, 1), bool)  # 0.75% of the diagonal is 3 pixels.
    wanted[:4, 100, 50:250] = drawn[0, 103, 50:250] = drawn[1, 104, 50:250] = True
    drawn[2, 102, 20:150] = drawn[2, 30:130, 200] = True
    guesses, targets = (np.uint8(np.where(strokes, ink, paper)) for strokes in (drawn, wanted))
    scores = sequence_of(guesses, targets, sl.Image("Target", "grayscale")).scores(same)
    near = pairwise_distances(np.argwhere(wanted[2]), np.argwhere(drawn[2])) <= 3
    recall, precision = near.any(axis=1).mean(), near.any(axis=0).mean()
    assert scores["line_f1"].tolist() == pytest.approx([1, 0, 2 * recall * precision / (recall + precision), 0, 1])


def test_a_solid_shape_on_white_is_no_line_drawing():
    renders = np.full((2, 64, 64, 3), 255, np.uint8)
    renders[:, 20:40, 20:40] = 90
    assert "line_f1" not in sequence_of(renders, renders, sl.Image("Target")).scores(same)


@pytest.mark.parametrize("one_hot", [None, 5])
def test_masks_score_as_in_scikit_learn(one_hot):
    targets, guesses = np.split(photos(8, 9, 7) % 4, 2)
    targets[0], guesses[0], guesses[1, 5], targets[:, 0] = targets[0] % 3, guesses[0] % 2, 4, 9
    field = sl.Mask("Target", ignore_id=9, one_hot=one_hot)
    scores = sequence_of(np.eye(5, dtype="float32")[guesses], targets, field).scores(same)
    for row, target, guess in zip(scores.itertuples(), targets[:, 1:], guesses[:, 1:], strict=True):
        pair = target.ravel(), guess.ravel()
        expected = jaccard_score(*pair, average="macro"), f1_score(*pair, average="macro"), accuracy_score(*pair)
        assert (row.iou, row.dice, row.accuracy) == pytest.approx(expected)
    overall = jaccard_score(targets[:, 1:].ravel(), guesses[:, 1:].ravel(), average=None)
    assert scores.attrs["class_iou"] == pytest.approx(dict(enumerate(overall)))


def test_depth_is_scored_where_it_was_measured():
    depth, guess = np.float32([[[0, np.nan], [10, 20]]]), np.float32([[[5, 5], [13, 16]]])
    scores = sequence_of(guess, depth, sl.Image("Target", "bands")).scores(same)
    assert scores.iloc[0, 2:].to_dict() == pytest.approx({"mae": 3.5, "rmse": 12.5**0.5})


def test_several_targets_and_functions():
    pictures = photos(2, 12, 12, 3)
    targets = sl.Image("Target"), sl.Label("Class", classes=["cat", "dog"], one_hot=True), sl.Image("Guess", name="b")
    sequence = sequence_of(pictures, pictures, targets, columns={"Class": ["cat", "dog"]})

    def model(batch):
        return batch, np.float32([[0.1, 0.9]] * 2), batch + 0.25

    scores = sequence.scores(model, ["mae", "predicted", "correct"]).iloc[:, 3:].round(4)
    assert scores.to_dict("list") == {
        "Target_mae": [0, 0],
        "Class_predicted": ["dog", "dog"],
        "Class_correct": [False, True],
        "b_mae": [0.25, 0.25],
    }
    bias = {"bias": lambda target, prediction: (prediction - target).mean()}
    scores = sequence_of(pictures, pictures, sl.Image("Target")).scores(lambda batch: batch - 0.5, bias)
    assert scores["bias"].tolist() == pytest.approx([-0.5, -0.5])


def test_each_rank_scores_its_share():
    pictures = photos(5, 4, 4, 3)
    ranks = [sequence_of(pictures, pictures[::-1], sl.Image("Target"), shard=(rank, 2)) for rank in (0, 1)]
    joined = pd.concat([rank.scores(same, ["mae"]) for rank in ranks]).sort_index()
    assert joined["mae"].tolist() == pytest.approx(np.abs(pictures / 255 - pictures[::-1] / 255).mean(axis=(1, 2, 3)))


def test_a_sample_of_views_gets_their_mean():
    targets = np.uint8([0, 51, 102, 255]).repeat(48).reshape(4, 4, 4, 3)
    columns = {"Name": list("abab"), "Angle": [1, 1, 2, 2]}
    sequence = sequence_of(targets, targets, sl.Image("Target"), columns=columns, views=sl.Views(2, once=True))
    assert sequence.scores(same, ["mae"])["mae"].max() < 1e-6
    assert sequence.scores(np.zeros_like, ["mae"])["mae"].tolist() == pytest.approx([0.2, 0.6])


def test_what_cannot_be_scored_is_refused():
    pictures = photos(2, 4, 4, 3)
    sequence = sequence_of(pictures, pictures, sl.Image("Target"))
    for metrics, cause in [(["iou"], "these targets have"), ([len], "metrics takes"), ({}, "metrics takes")]:
        with pytest.raises(sl.ConfigError, match=cause):
            sequence.scores(same, metrics)
    with pytest.raises(sl.ConfigError, match="cannot be compared"):
        sequence.scores(lambda batch: batch[..., :1])
    with pytest.raises(sl.ConfigError, match="need targets"):
        sequence_of(pictures, pictures, None).scores(same)


def test_memory_does_not_grow_with_the_rows():
    pictures = [photos(1, 128, 128, 3)[0]] * 200
    sequence = sequence_of(pictures, pictures, sl.Image("Target"), threads=2)
    sequence.scores(same, ["mae"])
    tracemalloc.start()
    sequence.scores(same, ["mae"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 4 * pictures[0].nbytes


def test_points_and_values_are_scored_in_their_own_units():
    pictures = photos(2, 32, 32, 3)
    columns = {"Spot": [[[20, 9]], [[4, 6]]], "Mass": [2.0, 5.0]}
    sequence = sequence_of(pictures, pictures, (sl.Points("Spot"), sl.Values("Mass")), columns=columns, size=8)
    spots, masses = sequence[0][1]

    def model(batch):
        return spots.reshape(2, -1) + 1, masses[:, None] + 3

    scores = sequence.scores(model)
    np.testing.assert_allclose(scores[["Spot_mae", "Mass_rmse"]], [[4, 3]] * 2, atol=1e-4)
    assert sequence.show(rows=scores, model=model) != sequence.show(rows=scores)


def test_a_cache_does_not_change_the_scores(tmp_path):
    df = random_manifest(tmp_path, 3, size=(24, 24))
    plain, cached = (
        sl.DataSequence(df, 2, "val", size=12, cache=cache).scores(lambda renders: renders[..., :1])
        for cache in (None, "memory")
    )
    assert plain["mae"].tolist() == cached["mae"].tolist() and plain["mae"].min() > 0.1


def test_a_list_of_outputs_meets_a_dict_of_targets_by_the_models_names():
    import keras

    picture = keras.Input((12, 12, 3))
    outputs = [keras.layers.Identity(name="light")(picture), keras.layers.Rescaling(-1, 1, name="dark")(picture)]
    light = photos(2, 12, 12, 3)
    targets = {"dark": sl.Image("Dark"), "light": sl.Image("Target")}
    sequence = sequence_of(light, light, targets, columns={"Dark": list(255 - light)})
    scores = sequence.scores(keras.Model(picture, outputs), ["mae"])
    np.testing.assert_allclose(scores[["Dark_mae", "Target_mae"]], 0, atol=1e-6)


def test_targets_that_a_batch_transform_rescales_are_not_scored_or_saved(tmp_path):
    df, model = random_manifest(tmp_path, 2), lambda renders: renders[..., :1]
    rescaled = sl.DataSequence(df, 2, "val", batch_transform=lambda batch, rng: (batch[0], batch[1] * 2 - 1))
    with pytest.raises(sl.ConfigError, match="value_range="):
        rescaled.scores(model)
    with pytest.raises(sl.ConfigError, match="value_range="):
        rescaled.save_predictions(model, tmp_path / "out" / "{Id}.png")
    squeezed = sl.DataSequence(df, 2, "val", batch_transform=lambda batch, rng: (batch[0], batch[1][..., 0]))
    assert squeezed.scores(model)["mae"].max() < 1e-6
