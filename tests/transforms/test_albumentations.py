"""The adapter, against the real library."""

import multiprocessing
import pickle

import cv2
import numpy as np
import pandas as pd
import pytest
from dots import DOT_FIELDS, count_aligned, dotted_manifest
from painted import assert_same

import seqloader as sl

A = pytest.importorskip("albumentations")


@pytest.fixture(scope="module")
def dotted(tmp_path_factory):
    return dotted_manifest(tmp_path_factory.mktemp("dots"), [(48, 64)] * 8)


def mixture():
    colours = A.SomeOf([A.GaussNoise(), A.Blur(), A.ColorJitter(), A.CoarseDropout()], 2)
    moves = A.OneOf([A.Rotate(), A.Sequential([A.VerticalFlip(), A.Perspective()])], p=0.9)
    return A.Compose([moves, colours], seed=3, strict=True, keypoint_params=A.KeypointParams("xy"))


def sequence_of(df, compose, **keywords):
    return sl.DataSequence(df, 8, transform=sl.Albumentations(compose), **{"seed": 0, **DOT_FIELDS, **keywords})


@pytest.mark.parametrize(
    "move",
    [
        A.Affine(scale=(0.9, 1.3), rotate=(-40, 40), shear=(-9, 9), p=1),
        A.CropAndPad(px=(-6, 6)),
        A.D4(),
        A.LongestMaxSize(171),
        A.PadIfNeeded(70, 70),
        A.Perspective(p=1),
        A.RandomCrop(44, 50),
        A.RandomResizedCrop((110, 110), (0.7, 1)),
        A.RandomScale((0.3, 1), p=1),
        A.Resize(150, 170),
        A.Rotate(p=1),
    ],
    ids=lambda move: type(move).__name__,
)
def test_geometry_moves_all_fields_together(dotted, move):
    assert count_aligned(sequence_of(dotted, A.Compose([move, A.HorizontalFlip()]), size="native")) >= 6


def test_a_resized_mask_is_not_shifted():
    ids = np.arange(30, dtype=np.int32).reshape(1, 30, 1)
    resized = sl.Albumentations(A.Resize(1, 10))({"mask": ids}, np.random.default_rng(0))["mask"]
    assert resized.ravel().tolist() == list(range(1, 30, 3))


def test_corners_get_the_ignore_id_and_no_weight():
    df = pd.DataFrame({"x": [np.full((20, 20), 200, np.uint8)], "w": [np.ones((20, 20))]})
    turn = A.Rotate((45, 45), fill=51, fill_mask=9, mask_interpolation=cv2.INTER_LINEAR, p=1)
    fields = {"inputs": sl.Image("x"), "targets": sl.Mask("x", ignore_id=-1, name="y"), "weights": sl.Values("w")}
    _, mask, weights = sequence_of(df, turn, **fields)[0]
    assert set(np.unique(mask)) == {-1, 200}
    np.testing.assert_array_equal(weights, mask[..., 0] == 200)


@pytest.mark.parametrize("dtype, white", [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_colours_and_dropout_reach_only_the_colours_of_inputs(dtype, white):
    df = pd.DataFrame({"x": [(np.random.default_rng(0).random((16, 16, 4)) * white).astype(dtype)]})
    inputs = (sl.Image("x", "rgba"), sl.Image("x", "bands", name="bands"))
    fields = {"inputs": inputs, "targets": sl.Image("x", name="y"), "weights": None}
    plain, plain_target = sl.DataSequence(df, **fields)[0]
    (rgba, bands), target = sequence_of(df, A.Compose([A.InvertImg(p=1), A.CoarseDropout(p=1)]), **fields)[0]
    assert_same([rgba[..., 3], bands, target], [plain[0][..., 3], plain[1], plain_target])
    kept = rgba[..., :3].any(axis=-1)
    assert 0.5 < kept.mean() < 1
    np.testing.assert_allclose(rgba[kept][:, :3], 1 - plain[0][kept][:, :3], atol=1e-4)


def test_a_seed_gives_one_result_and_leaves_the_users_object_alone(dotted):
    df, compose = pd.concat([dotted] * 4, ignore_index=True), mixture()
    before = pickle.dumps(compose)
    batches = list(sequence_of(df, compose, threads=1))
    assert_same(list(sequence_of(df, compose, threads=6)), batches)
    assert_same(list(pickle.loads(pickle.dumps(sequence_of(df, compose)))), batches)
    assert pickle.dumps(compose) == before
    same_rows = [sequence_of(dotted, compose, mode="val", seed=seed)[0][0] for seed in (0, 1)]
    assert not np.array_equal(*same_rows)
    assert sequence_of(df, compose).state_dict()["settings"]["transform"] == "Albumentations(Compose)"


@pytest.mark.slow
def test_a_fork_gives_the_same_batches(dotted):
    sequence = sequence_of(dotted, mixture())
    expected = sequence[0]
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(sequence[0], expected), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "compose, keywords, words",
    [
        ([A.Blur()], {}, "takes an albumentations.Compose"),
        (A.Compose([A.OneOf([A.Normalize()])]), {}, "mean="),
        (A.BBoxSafeRandomCrop(), {}, "cannot apply"),
        (A.GridElasticDeform((4, 4), 3), {}, "cannot apply"),
        (A.Mosaic(), {}, "cannot apply"),
        (A.ElasticTransform(), {}, "does not keep points"),
        (A.CoarseDropout(fill_mask=3), {}, "fill_mask"),
        (A.Rotate(), {"size": 8, "inputs": sl.Image("Photo", size=4)}, "cannot move pictures"),
    ],
)
def test_what_it_cannot_do_is_refused_at_once(dotted, compose, keywords, words):
    with pytest.raises(sl.ConfigError, match=words) as raised:
        sequence_of(dotted, compose, **keywords)
    assert "\n" not in str(raised.value)


def test_pictures_that_turn_out_to_differ_in_size_are_refused(dotted):
    with pytest.raises(sl.SampleError, match="cannot move pictures"):
        sequence_of(dotted, A.RandomCrop(8, 8), inputs=sl.Image("Large"))[0]
