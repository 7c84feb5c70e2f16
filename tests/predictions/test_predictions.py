from collections import UserDict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from painted import random_manifest, save
from PIL import Image

import seqloader as sl

SIZES = [(20, 30), (20, 30), (7, 9), (33, 18), (16, 16)]


def same(batch):
    return batch


def doubled(batch):
    return batch.repeat(2, 1).repeat(2, 2)


def pictures(sequence, model=same, **options):
    return [picture for _, picture in sequence.predictions(model, **options)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    parts = [random_manifest(tmp_path_factory.mktemp("mixed"), 1, size=size) for size in SIZES]
    return pd.concat(parts, ignore_index=True).assign(Id=range(len(SIZES)))


def assert_are_the_renders(found, df, model=same):
    for picture, path in zip(found, df["Model"], strict=True):
        np.testing.assert_array_equal(picture, model(sl.load_image(path)[None])[0], strict=True)


def test_every_row_comes_once_in_order_and_training_is_undisturbed(make_sequence, df):
    seq = make_sequence(df[:11], 4, size=4, transform=sl.ColorJitter(0.5), drop_remainder=True, seed=1)
    state = seq.state_dict()
    found = [(row["Id"], picture.shape, round(picture.mean() * 255)) for row, picture in seq.predictions(same)]
    assert found == [(number, (8, 8, 3), number) for number in range(11)]
    assert seq.state_dict() == state


@pytest.mark.parametrize("tile", [None, 12])
@pytest.mark.parametrize(
    "settings", [{"size": "native", "pad_to_multiple": 8}, {"patches": sl.Patches(8)}, {"transform": sl.RandomCrop(4)}]
)
def test_mixed_sizes_come_back_exactly(mixed, settings, tile):
    seq = sl.DataSequence(mixed, 3, **settings)
    for model in (same, doubled):
        assert_are_the_renders(pictures(seq, model, tile=tile, overlap=5), mixed, model)


def test_tiles_on_every_source(make_sequence, mixed):
    seq = make_sequence(mixed, 3, "val", patches=sl.Patches(8))
    assert_are_the_renders(pictures(seq, tile=(8, 12), overlap=7), mixed)


def test_tiles_of_a_shrinking_model_line_up(mixed):
    def halved(batch):
        return batch[:, ::2, ::2]

    seq = sl.DataSequence(mixed[:2], 3)
    np.testing.assert_array_equal(pictures(seq, halved, tile=8, overlap=3), pictures(seq, halved))


def test_tiles_are_batched_and_leave_no_seam(mixed):
    batches = []

    def window_numbers(batch):
        batches.append(batch.shape)
        return np.arange(len(batch), dtype="float32")[:, None, None, None] + np.zeros_like(batch)

    (picture,) = pictures(sl.DataSequence(mixed[:1], 4), window_numbers, tile=20, overlap=10)
    assert batches == [(2, 20, 20, 3)]
    np.testing.assert_allclose(picture[3, 9:21, 0], np.linspace(0, 1, 12), atol=1e-6)


def test_padding_is_cut_off(make_sequence, tmp_path):
    paths = [save(tmp_path / f"{size}.png", np.full((*size, 3), 51, np.uint8)) for size in SIZES]
    seq = make_sequence(pd.DataFrame({"Model": paths}), 2, "val", size=16, fit="pad", targets=None)
    sizes = [(21, 32), (21, 32), (14, 18), (33, 18), (32, 32)]  # larger only where the model enlarges beyond the file
    for picture, size in zip(pictures(seq, doubled), sizes, strict=True):
        np.testing.assert_allclose(picture, np.full((*size, 3), 0.2), atol=1e-6)


def test_released_shards_give_the_stored_size():
    seq = sl.TFRecordSequence(Path(__file__).parents[1] / "fixtures" / "shards_v1", 100, "val", targets=None)
    np.testing.assert_array_equal(pictures(seq), seq[0][0])


def test_several_inputs_and_outputs(mixed):
    seq = sl.DataSequence(mixed, 2, size=8, inputs={"image": sl.Image("Model"), "id": sl.Values("Id")})
    for row, outputs in seq.predictions(lambda batch: {"id": batch["id"], "ids": (batch["image"][..., 0] > 0.5) * 7}):
        assert outputs["id"] == row["Id"]
        assert outputs["ids"].shape == (*SIZES[row["Id"]], 1)
        assert set(np.unique(outputs["ids"])) == {0, 7}
    tiled = pictures(seq, lambda batch: batch["image"] * 0 + batch["id"].reshape(-1, 1, 1, 1), tile=4, overlap=1)
    assert [round(picture.mean()) for picture in tiled] == list(range(5))


@pytest.mark.parametrize("mapping", [dict, UserDict])
def test_outputs_meet_a_tuple_of_targets_in_the_order_of_their_keys(mixed, mapping):
    seq = sl.DataSequence(mixed[:1], size=8, targets=(sl.Mask("Wireframe"), sl.Image("Model", name="copy")))
    halves = np.float32([0] * 4 + [4] * 4) * np.ones((1, 8, 8), np.float32)
    (outputs,) = pictures(seq, lambda batch: mapping(z=halves, a=halves))
    assert list(outputs) == ["z", "a"]
    assert set(np.unique(outputs["z"])) == {0, 4}  # Only a mask's ids are not interpolated.
    assert len(np.unique(outputs["a"])) > 2


def test_a_label_among_the_inputs_keeps_its_ids_after_an_update(mixed):
    df = mixed.assign(Kind=pd.Categorical(list("abcde")))
    seq = sl.DataSequence(df, 2, "val", size=8, inputs=sl.Label("Kind"), targets=None)
    list(seq)
    seq.update(mixed[3:].assign(Kind=pd.Categorical(["d", "e"])))
    assert pictures(seq) == [3, 4]


def test_a_mask_among_the_inputs_needs_no_id_for_padding(mixed):
    field = sl.Mask("Wireframe", threshold=127, one_hot=2)
    seq = sl.DataSequence(mixed, 2, inputs=field, targets=None, transform=sl.RandomCrop(4))
    for options in ({}, {"tile": 8, "overlap": 2}):
        assert [picture.shape for picture in pictures(seq, **options)] == [(*size, 2) for size in SIZES]


def test_targets_may_be_missing_but_a_bad_input_is_never_replaced(df, tmp_path):
    df = df[:4].assign(Wireframe=str(tmp_path / "gone.png"))
    assert len(sl.DataSequence(df).save_predictions(same, tmp_path / "{Id}.png")) == 4
    df.loc[2, "Model"] = str(tmp_path / "gone.png")
    with pytest.raises(sl.SampleError, match="Row 2"):
        pictures(sl.DataSequence(df, on_error="replace"))


def test_batch_transform_gets_its_whole_batch(mixed):
    seq = sl.DataSequence(mixed, 2, "val", size="native", batch_transform=lambda batch, rng: (-batch[0], batch[1]))
    assert_are_the_renders(pictures(seq), mixed, np.negative)
    assert_are_the_renders(pictures(seq, tile=8, overlap=2), mixed, np.negative)


@pytest.mark.slow
def test_a_keras_model(mixed):
    import keras

    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.UpSampling2D()])
    assert_are_the_renders(pictures(sl.DataSequence(mixed[2:3]), model, tile=8, overlap=2), mixed[2:3], doubled)


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"batch_transform": lambda batch, rng: batch}, {}, "train mode"),
        ({"views": sl.Views(2, group="Class")}, {"tile": 64}, "axis of views"),
        ({}, {"tile": 0}, "tile"),
        ({}, {"tile": 32}, "overlap=32"),
        ({}, {"tile": 8, "overlap": -1}, "overlap"),
        ({"inputs": sl.Noise(3)}, {"tile": 64}, "needs an Image"),
    ],
)
def test_refusals_come_with_the_call(df, settings, options, words):
    seq = sl.DataSequence(df, **settings)
    with pytest.raises(sl.ConfigError, match=words):
        seq.predictions(same, **options)


def test_ranks_save_their_shares(df, tmp_path):
    rows = df[["Model", "Wireframe"]][:5]
    ranks = [sl.DataSequence(rows, 2, shard=(rank, 2), seed=0) for rank in range(2)]
    saved = pd.concat([seq.save_predictions(same, tmp_path / "{Class}" / "{Name}.png") for seq in ranks]).sort_index()
    assert saved["Prediction"].tolist() == [str(tmp_path / f"class{n % 4}" / f"part{n}.png") for n in range(5)]
    assert_are_the_renders(map(sl.load_image, saved["Prediction"]), rows)


@pytest.mark.parametrize("suffix", ["png", "tif", "npy", "webp", "bmp"])
@pytest.mark.parametrize("scaling", [{"value_range": (-1, 1)}, {"dtype": "uint8"}, {"mean": 0.4, "std": 0.2}])
def test_saving_undoes_the_scaling(mixed, tmp_path, suffix, scaling):
    for targets in (sl.Image("Model", name="target", **scaling), None):
        seq = sl.DataSequence(mixed[:1], inputs=sl.Image("Model", **scaling), targets=targets)
        (path,) = seq.save_predictions(same, tmp_path / f"{{Id:03d}}.{suffix}", overwrite=True)["Prediction"]
        np.testing.assert_allclose(sl.load_image(path), sl.load_image(mixed["Model"][0]), atol=1e-6)


def test_a_mask_is_saved_as_its_likeliest_ids(mixed, tmp_path):
    def logits(batch):
        scores = np.zeros((*batch.shape[:3], 301), "float32")
        scores[..., 300] = batch[..., 0] - 0.5
        return scores

    seq = sl.DataSequence(mixed[:1], targets=sl.Mask("Mask"))
    (path,) = seq.save_predictions(logits, tmp_path / "{Id}.png")["Prediction"]
    np.testing.assert_array_equal(Image.open(path), np.array(Image.open(mixed["Mask"][0]), int) * 300)
    for suffix, words in (("jpg", "would change class ids"), ("bmp", "0 to 300")):
        with pytest.raises(sl.ConfigError, match=words):
            seq.save_predictions(logits, tmp_path / f"{{Id}}.{suffix}")


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32"])
def test_ids_are_never_interpolated(mixed, tmp_path, dtype):
    seq = sl.DataSequence(mixed[:1], size=12, targets=sl.Mask("Mask"))
    saved = seq.save_predictions(lambda batch: (batch[..., :1] > 0.5).astype(dtype) * 9, tmp_path / "{Id}.png", 8, 4)
    assert set(np.unique(Image.open(saved["Prediction"][0]))) == {0, 9}


def test_depths_are_kept_or_refused(tmp_path):
    def sequence(depth):
        df = pd.DataFrame({"Depth": [depth], "Id": [0]})
        return sl.DataSequence(df, inputs=sl.Image("Depth", "bands"), targets=sl.Image("Depth", "bands", name="out"))

    depth = np.arange(1000, 1012, dtype="uint16").reshape(3, 4)
    sequence(depth).save_predictions(same, tmp_path / "{Id}.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "0.png"), depth)
    with pytest.raises(sl.ConfigError, match="only 8 bits"):
        sequence(depth).save_predictions(same, tmp_path / "{Id}.jpg")
    metres = sequence(depth.astype("float32"))
    metres.save_predictions(same, tmp_path / "{Id}.tif")
    np.testing.assert_array_equal(Image.open(tmp_path / "0.tif"), depth)
    with pytest.raises(sl.ConfigError, match="would be clipped"):
        metres.save_predictions(same, tmp_path / "{Id}.png", overwrite=True)


def test_ringing_is_clipped_but_another_scale_is_refused(df, tmp_path):
    sequence, page = sl.DataSequence(df[:1], size=8), np.ones((1, 8, 8, 1), "float32")
    page[0, 0] = 1.4
    with pytest.raises(sl.ConfigError, match=r"would be clipped.*value_range"):
        sequence.save_predictions(lambda batch: 255 * page, tmp_path / "{Id}.png")
    (path,) = sequence.save_predictions(lambda batch: page, tmp_path / "{Id}.png")["Prediction"]
    assert (np.asarray(Image.open(path)) == 255).all()


def test_an_existing_file_is_replaced_only_when_asked(df, tmp_path):
    sequence = sl.DataSequence(df[:3].assign(Id=range(3)))
    (tmp_path / "2.png").write_text("mine")
    with pytest.raises(sl.ConfigError, match=r"2\.png already exists.*overwrite=True"):
        sequence.save_predictions(same, tmp_path / "{Id}.png")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    sequence.save_predictions(same, tmp_path / "{Id}.png", overwrite=True)
    assert Image.open(tmp_path / "2.png").format == "PNG"


@pytest.mark.parametrize(
    ("names", "pattern", "words"),
    [
        (["a", "A"], "{Name}.png", "Rows 0 and 1"),
        (["a", "../b"], "{Name}.png", "leads out"),
        (["a", "/b"], "{Name}.png", "leads out"),
        (["a", "."], ".{Name}/a.png", "leads out"),
        (["a", None], "{Name}.png", "cannot be part"),
        (["a", "b"], "{Nome}.png", "no column"),
        (["a", "b"], "{Name.png", "malformed"),
        (["a", "b"], "{Name}.gif", "End the pattern"),
    ],
)
def test_bad_names_are_refused_before_anything_is_written(df, tmp_path, names, pattern, words):
    seq = sl.DataSequence(df[:2].assign(Name=names), 1, "val", shard=(0, 2))
    with pytest.raises(sl.ConfigError, match=words):
        seq.save_predictions(same, tmp_path / "out" / pattern)
    assert not list(tmp_path.iterdir())


def test_the_manifests_own_files_are_never_overwritten(tmp_path):
    seq = sl.DataSequence(random_manifest(tmp_path, 2))
    (tmp_path / "link").symlink_to(tmp_path / "Mask")
    with pytest.raises(sl.ConfigError, match="column 'Mask'"):
        seq.save_predictions(same, tmp_path / "link" / "{Id}.png", overwrite=True)


def test_a_function_that_needs_the_absent_targets_is_told_so(mixed):
    def negated(batch, rng):
        inputs, targets = batch
        return -inputs, targets

    config = sl.DataSequence(mixed, 2, "val", size=8, batch_transform=negated).get_config()
    with pytest.raises(sl.SampleError, match=r"negated failed.*no targets here.*inputs, \*others = batch"):
        sl.Predictor(same, config, custom_objects={"negated": negated})(mixed["Model"][0])


def test_views_predicted_from_one_picture_go_back_to_its_size():
    photos = list(np.random.default_rng(0).integers(0, 256, (2, 8, 16, 3), np.uint8))
    df = pd.DataFrame({"Image": photos, "Part": "a", "Side": [0, 1]})
    fields = {"inputs": sl.Image("Image", view=0), "targets": sl.Image("Image", name="all")}
    views = sl.Views(2, group="Part", order="Side", once=True)
    seq = sl.DataSequence(df, 1, "val", size=16, fit="pad", views=views, **fields)
    (found,) = pictures(seq, lambda batch: np.stack([batch, batch], 1))
    np.testing.assert_allclose(found, [photos[0] / 255] * 2, atol=1e-6)
