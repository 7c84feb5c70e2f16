"""From a model's output to the frame and the coding of the row's own files."""

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl

COLORS = np.uint8([(0, 0, 0), (128, 0, 0), (0, 128, 0)])


def with_palette(ids):
    picture = Image.fromarray(ids)
    picture.putpalette(COLORS.tobytes())
    return picture


# The number of classes, what a file holds for them, and the field that reads it.
KINDS = {
    "white": (2, lambda ids: ids * 255, sl.Mask, {}),
    "one": (2, lambda ids: ids, sl.Mask, {"dtype": "float32"}),
    "1 bit": (2, lambda ids: ids > 0, sl.Mask, {}),
    "16 bits": (2, lambda ids: ids * np.uint16(65535), sl.Mask, {}),
    "16-bit ids": (3, lambda ids: ids.astype("uint16"), sl.Mask, {}),
    "threshold": (2, lambda ids: ids * 255, sl.Mask, {"threshold": 100}),
    "high threshold": (2, lambda ids: ids * np.uint16(65535), sl.Mask, {"threshold": 999}),
    "void": (3, lambda ids: np.uint8([1, 2, 255])[ids], sl.Mask, {"ignore_id": 255}),
    "values": (3, lambda ids: np.uint8([26, 7, 90])[ids], sl.Mask, {"ids": {26: 0, 7: 1, 90: 2}, "one_hot": 3}),
    "colours": (3, lambda ids: COLORS[ids], sl.Mask, {"ids": {(0, 0, 0): 2, (128, 0, 0): 0, (0, 128, 0): 1}}),
    "palette": (3, with_palette, sl.Mask, {"one_hot": 3}),
    "palette and ids": (3, with_palette, sl.Mask, {"ids": {0: 0, 1: 5, 2: 9}}),
    "rgb": (3, lambda ids: COLORS[ids] + 60, sl.Image, {"value_range": (-1, 1)}),
    "gray": (3, lambda ids: 40 + ids * 90, sl.Image, {"color_mode": "grayscale", "mean": 0.4, "std": 0.2}),
    "depth": (3, lambda ids: 900 + ids * np.uint16(20000), sl.Image, {"color_mode": "bands"}),
}


def same(batch):
    return batch


def outputs(sequence, model=same, **options):
    return [output for _, output in sequence.predictions(model, **options)]


def photos(count=2, size=(32, 48), **columns):
    pixels = np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8)
    return pd.DataFrame({"Image": list(pixels), "Id": range(count), **columns})


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_returns_its_target_saves_the_targets_file(tmp_path, kind):
    classes, stored, field, options = KINDS[kind]
    rng = np.random.default_rng(list(KINDS).index(kind))
    for case in range(8):
        blocks = rng.permutation(6).astype("uint8").reshape(2, 3) % classes
        height, width = rng.integers(18, 30, 2)
        picture, path = stored(blocks.repeat(height, 0).repeat(width, 1)), tmp_path / f"{case}.png"
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path)
        settings = {"size": tuple(rng.integers(40, 100, 2)), "fit": ["stretch", "pad"][rng.integers(2)]}
        settings = [{}, {"size": "native", "pad_to_multiple": 16}, settings, settings][case % 4]
        fields = {"inputs": field("File", name="given", **options), "targets": field("File", **options)}
        seq = sl.DataSequence(pd.DataFrame({"File": [str(path)]}), 4, "val", **fields, **settings)
        saved = tmp_path / f"saved{case}.{rng.choice(['png', 'tif'])}"
        seq.save_predictions(same, saved, None if case < 4 else int(rng.integers(20, 60)), 6)

        assert Image.open(saved).mode == Image.open(path).mode
        both = pd.DataFrame({"File": [str(path), str(saved)]})
        ((target, found),) = sl.DataSequence(both, 2, "val", inputs=field("File", **options), targets=None)[0]
        inside = np.ones(target.shape[:2], bool)
        if "fit" in settings:  # Resampling may move an edge.
            inside[height - 4 : height + 4] = inside[:, width - 4 : width + 4] = False
            inside[:, 2 * width - 4 : 2 * width + 4] = inside[:2] = inside[-2:] = inside[:, :2] = inside[:, -2:] = False
        np.testing.assert_allclose(found[inside], target[inside], atol=1e-5)
        np.testing.assert_array_equal(np.array(Image.open(saved))[inside], np.array(Image.open(path))[inside])


def test_logits_are_cut_at_zero_and_unclear_scores_are_refused(tmp_path):
    seq = sl.DataSequence(photos(1, Mask=[np.zeros((32, 48), "uint8")]), 1, "val")
    logits = np.resize(np.float32([-3, -0.3, 0.3, 3]), (1, 32, 48, 1))
    seq.save_predictions(lambda batch: logits, tmp_path / "a.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), (logits[0, ..., 0] > 0) * 255)
    with pytest.raises(sl.ConfigError, match="logits or probabilities"):
        seq.save_predictions(lambda batch: logits / 10, tmp_path / "b.png")


def test_a_stride_and_super_resolution_give_the_pictures_own_size():
    assert outputs(sl.DataSequence(photos()), lambda batch: batch[:, ::4, ::4])[0].shape == (32, 48, 3)
    small = sl.DataSequence(photos(), size=(11, 16))
    for zoom, size in ((3, (32, 48)), (6, (64, 96))):
        assert outputs(small, lambda batch, zoom=zoom: batch.repeat(zoom, 1).repeat(zoom, 2))[0].shape[:2] == size


@pytest.mark.parametrize("tile", [None, 48])
@pytest.mark.parametrize(
    "window",
    [
        np.s_[2:-2, 2:-2],
        np.s_[12:-12, 12:-12],
        np.s_[16:-16, 16:-16],
        np.s_[:24, :24],
        np.s_[:, 12:-12],
        np.s_[12:-12:2, 12:-12:2],
    ],
    ids=["a little", "a half", "a third", "a corner", "one axis", "with a stride"],
)
def test_a_model_that_crops_its_border_is_refused(tile, window):
    seq = sl.DataSequence(photos(size=(48, 48)))
    with pytest.raises(sl.ConfigError, match="crop their border"):
        outputs(seq, lambda batch: batch[:, window[0], window[1]], tile=tile, overlap=4)


@pytest.mark.parametrize("spot", [(8, 8), (8, 23), (23, 8), (23, 23)])
def test_one_spot_after_blank_pictures_tells_a_crop_from_a_stride(spot):
    pictures = np.zeros((3, 32, 32, 3), np.uint8)
    pictures[2][spot] = 255
    seq = sl.DataSequence(pd.DataFrame({"Image": list(pictures)}), 1, "val")
    assert outputs(seq, lambda batch: batch.reshape(1, 16, 2, 16, 2, 3).max((2, 4)))[2][spot].min() > 0.5
    with pytest.raises(sl.ConfigError, match="crop their border"):
        outputs(seq, lambda batch: batch[:, 8:-8, 8:-8])


def test_a_model_that_has_shown_its_stride_is_not_asked_again():
    calls = []

    def halved(batch):
        calls.append(batch)
        return batch[:, ::2, ::2]

    predictor, picture = sl.Predictor(halved, sl.DataSequence(photos()).get_config()), photos()["Image"][0]
    predictor(picture)
    calls.clear()
    assert predictor(picture).shape == picture.shape and len(calls) == 1


@pytest.mark.slow
def test_keras_models_of_one_size_are_told_apart():
    from keras import Input, Sequential, layers, utils

    utils.set_random_seed(0)
    seq = sl.DataSequence(photos(size=(32, 32)), 2, "val")
    strided = [layers.Conv2D(4, 5, 2, "same", activation="relu"), layers.Conv2D(1, 3, padding="same")]
    assert outputs(seq, Sequential([Input((32, 32, 3)), *strided]))[0].shape == (32, 32, 1)
    unpadded = [
        layers.Conv2D(4, 5, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(1, 7),
        layers.UpSampling2D(),
    ]
    with pytest.raises(sl.ConfigError, match=r"\(32, 32\) into \(16, 16\)"):
        outputs(seq, Sequential([Input((32, 32, 3)), *unpadded]))


def changing(change, way, df, **settings):
    """A sequence whose input pictures pass through `change`, in one of the three ways that a user has."""

    def each(pictures):
        return np.stack([change(picture) for picture in pictures])

    class Overriding(sl.DataSequence):
        def __getitem__(self, index):
            inputs, *others = super().__getitem__(index)
            return each(inputs), *others

    if way == "transform":
        settings["transform"] = lambda sample, rng: {**sample, "Image": change(sample["Image"])}
    elif way == "batch_transform":
        settings["batch_transform"] = lambda batch, rng: (each(batch[0]), *batch[1:])
    return (Overriding if way == "override" else sl.DataSequence)(df, 2, "val", **settings)


WAYS = ["transform", "batch_transform", "override"]
MOVES = {
    "mirror": np.fliplr,
    "flip": np.flipud,
    "turn": np.rot90,
    "transpose": lambda picture: picture.swapaxes(0, 1),
    "roll by one": lambda picture: np.roll(picture, 1, 0),
    "invert and roll": lambda picture: np.roll(picture.max() - picture, -2, 1),
    "tilt": lambda picture: cv2.warpAffine(picture, cv2.getRotationMatrix2D((32, 32), 10, 1), (64, 64)),
    "zoom": lambda picture: cv2.resize(picture[8:-8, 8:-8], (64, 64)),
    "trim": lambda picture: picture[1:-1, 1:-1],
    "crop": lambda picture: picture[8:-8, 8:-8],
}
FILTERS = {
    "invert": lambda picture: picture.max() - picture,
    "swap channels": lambda picture: picture[..., ::-1],
    "blur": lambda picture: cv2.blur(picture, (7, 7)),
    "median": lambda picture: cv2.medianBlur(picture, 5),
    "edges": lambda picture: cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, np.ones((3, 3))),
    "dilate": lambda picture: cv2.dilate(picture, np.ones((5, 5))),
    "threshold": lambda picture: (picture > picture.mean()).astype(picture.dtype),
    "cut out": lambda picture: picture * (np.arange(64) > 18)[:, None],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MOVES)
def test_a_function_that_moves_pixels_is_refused_only_for_pictures(name, way):
    seq = changing(MOVES[name], way, photos(size=(64, 64)))
    np.testing.assert_array_equal(outputs(seq, lambda batch: batch[:, 0, 0]), seq[0][0][:, 0, 0])
    with pytest.raises(sl.ConfigError, match="moves the inputs"):
        outputs(seq)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FILTERS)
def test_a_function_that_leaves_pixels_in_place_is_applied(name, way):
    seq = changing(FILTERS[name], way, photos(size=(64, 64)))
    np.testing.assert_array_equal(outputs(seq), seq[0][0])


def test_a_batch_transform_may_resize_padded_pictures():
    df = pd.concat([photos(1, (40, 64)), photos(1, (64, 24))], ignore_index=True)
    seq = changing(lambda picture: cv2.resize(picture, (48, 32)), "batch_transform", df, size="native")
    assert [output.shape for output in outputs(seq)] == [(40, 64, 3), (64, 24, 3)]


def test_a_flip_of_one_late_row_is_neither_saved_nor_scored(tmp_path):
    def mirror_right_sides(sample, rng):
        return {name: value[:, ::-1] if value.ndim and sample["Right"] else value for name, value in sample.items()}

    df = photos(9, Right=np.arange(9) // 8, P=[[[3, 4]]] * 9)
    fields = {"inputs": (sl.Image("Image"), sl.Values("Right")), "transform": mirror_right_sides}
    seq = sl.DataSequence(df, 4, "val", targets=sl.Image("Image", name="target"), **fields)
    with pytest.raises(sl.ConfigError, match="moves the inputs"):
        seq.scores(lambda batch: batch[0])
    with pytest.raises(sl.ConfigError, match="moves the inputs"):
        seq.save_predictions(lambda batch: batch[0], tmp_path / "{Id}.png")
    assert not (tmp_path / "8.png").exists()
    with pytest.raises(sl.ConfigError, match="moves the inputs"):
        outputs(sl.DataSequence(df, 4, "val", targets=sl.Points("P"), **fields), lambda batch: batch[0][:, 0, 0, :2])


@pytest.mark.parametrize("change", [np.fliplr, lambda ids: ids - 1])
def test_a_transform_that_changes_only_the_targets_is_refused(change):
    df = photos(1, Mask=[np.uint8([[1, 2, 3]]).repeat(32, 0).repeat(16, 1)])
    seq = sl.DataSequence(df, 1, "val", transform=lambda sample, rng: {**sample, "Mask": change(sample["Mask"])})
    with pytest.raises(sl.ConfigError, match="moves or changes the pixels of Mask"):
        seq.scores(lambda batch: seq[0][1])


@pytest.mark.parametrize("mode", ["train", "val"])
def test_an_override_that_changes_only_the_targets_predicts_but_is_neither_scored_nor_saved(tmp_path, mode):
    class Changing(sl.DataSequence):
        def get_batch_Wireframes(self, index):
            return self.change(super().get_batch_Wireframes(index))

    seq = Changing(photos(), 2, mode, targets=sl.Image("Image", name="target"))
    seq.change = np.copy
    assert seq.scores(same, "mae")["mae"].max() < 1e-6
    seq.change = lambda targets: 1 - targets
    assert len(outputs(seq)) == 2
    with pytest.raises(sl.ConfigError, match="changes the pixels of Image"):
        seq.scores(same)
    with pytest.raises(sl.ConfigError, match="changes the pixels of Image"):
        seq.save_predictions(same, tmp_path / "{Id}.png")


@pytest.mark.parametrize("name", ["__getitem__", "get_batch_Models"])
def test_an_override_is_applied_or_refused(name):
    def subclass(method):
        return type("Mine", (sl.DataSequence,), {name: method})

    base = getattr(sl.DataSequence, name)
    negative = subclass(lambda self, index: np.negative(base(self, index)).reshape(-1, 32, 48, 3))
    np.testing.assert_array_equal(outputs(negative(photos(), 1, "val")), -sl.DataSequence(photos(), 2, "val")[0][0])
    with pytest.raises(sl.ConfigError, match="train mode"):
        outputs(negative(photos()))
    with pytest.raises(sl.ConfigError, match="rows are unknown"):
        outputs(subclass(lambda self, index: base(self, 1 - index))(photos(), 1, "val"))


def test_transforms_run_outside_train_mode():
    seq = sl.DataSequence(
        photos(3), 3, "val", transform=[sl.RandomNoise(0.1), lambda sample, rng: {"Image": 255 - sample["Image"]}]
    )
    np.testing.assert_array_equal(outputs(seq), seq[0][0])
    np.testing.assert_array_equal(
        [found.outputs[0].values for found in seq._predictions(same, rows=[2]).run()], seq[0][0][2:]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 8, "fit": "crop"},
        {"transform": sl.CenterCrop(8)},
        {"transform": lambda sample, rng: {"Image": sample["Image"][:8]}},
    ],
)
def test_a_crop_is_refused_only_for_pictures(settings):
    seq = sl.DataSequence(photos(), 2, "val", **settings)
    np.testing.assert_array_equal(outputs(seq, lambda batch: batch[:, 0, 0]), seq[0][0][:, 0, 0])
    with pytest.raises(sl.ConfigError, match="crop"):
        outputs(seq)


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("shape", [(1, 2, 2), (1, 4)])
def test_points_come_in_the_files_pixels(fit, shape):
    points = [[20, 9], [30.5, 25]]
    seq = sl.DataSequence(photos(1, P=[points]), 1, "val", size=8, fit=fit, targets=sl.Points("P"))
    np.testing.assert_allclose(outputs(seq, lambda _: seq[0][1].reshape(shape)), np.reshape(points, shape), atol=1e-3)


def test_views_give_one_result_for_each_sample(tmp_path):
    seq = sl.DataSequence(photos(4, Part=list("aabb")), 2, "val", size=8, views=sl.Views(2, group="Part", once=True))
    np.testing.assert_array_equal(outputs(seq, lambda views: views[:, :, 0, 0, 0]), seq[0][0][:, :, 0, 0, 0])
    assert [output.shape for output in outputs(seq)] == [(2, 32, 48, 3)] * 2
    saved = seq.save_predictions(lambda views: views[:, 0], tmp_path / "{Part}.png")
    assert [Image.open(path).size for path in saved["Prediction"]] == [(48, 32)] * 2


def test_the_inputs_scaling_is_not_guessed_onto_another_output(tmp_path):
    seq = sl.DataSequence(photos(1), inputs=sl.Image("Image", value_range=(0, 255)), targets=None)
    seq.save_predictions(lambda batch: np.ones_like(batch[..., :1]), tmp_path / "a.png")
    assert np.array(Image.open(tmp_path / "a.png")).min() == 255
    with pytest.raises(sl.ConfigError, match="targets="):
        seq.save_predictions(lambda batch: batch / 255, tmp_path / "b.png")


@pytest.mark.parametrize("kind", ["white", "1 bit", "values", "colours", "palette"])
def test_masks_are_coded_alike_on_every_source(make_sequence, tmp_path, kind):
    classes, stored, _, options = KINDS[kind]
    picture, path = stored(np.uint8([[0, 1, 2]]).repeat(16, 0).repeat(8, 1) % classes), tmp_path / "mask.png"
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path)
    df = pd.DataFrame({"Model": [str(path)], "Mask": [str(path)]})
    seq = make_sequence(df, 1, "val", targets=sl.Mask("Mask", **options))
    seq.save_predictions(lambda _: seq[0][1], tmp_path / "saved.png")
    if kind == "1 bit" and isinstance(seq, sl.TFRecordSequence):  # Shards keep the ids, and not their bit depth.
        np.testing.assert_array_equal(Image.open(tmp_path / "saved.png"), picture)
        return
    np.testing.assert_array_equal(Image.open(tmp_path / "saved.png").convert("RGB"), Image.open(path).convert("RGB"))


def test_a_mask_is_coded_by_its_field_where_the_column_is_absent(tmp_path):
    seq = sl.DataSequence(photos(1), 1, "predict", targets=sl.Mask("Mask", ids={7: 0, 26: 1}))
    seq.save_predictions(lambda batch: batch[..., :2], tmp_path / "a.png")
    assert set(np.unique(Image.open(tmp_path / "a.png"))) == {7, 26}
