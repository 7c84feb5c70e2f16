"""Images, masks, weights and points stay on one painted dot."""

import numpy as np
import pytest
from dots import DOT_FIELDS, centre, count_aligned, dotted_manifest

import seqloader as sl

MIXED_SIZES = [(48, 64), (64, 48), (50, 50), (45, 61)] * 2
MOVES = [
    sl.RandomFlip(vertical=True),
    sl.RandomRotate90(),
    sl.RandomAffine(30, translate=0.05, scale=(0.9, 1.2), shear=8),
    sl.Maybe(0.5, [sl.RandomFlip(), sl.Maybe(0.5, sl.RandomAffine())]),
]


@pytest.fixture(scope="module")
def dotted(tmp_path_factory):
    return dotted_manifest(tmp_path_factory.mktemp("dots"), MIXED_SIZES, turned=True)


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_of_transforms(dotted, seed):
    rng = np.random.default_rng(seed)
    crops = [sl.RandomCrop(44), sl.CenterCrop((42, 43)), sl.RandomResizedCrop(42, scale=(0.6, 1))]
    pool = [*MOVES, None, None, None]
    shrinking = iter(crops)
    transforms = [pool[number] or next(shrinking) for number in rng.permutation(len(pool))]
    size = [(48, 48), (46, 56)][seed % 2]
    sequence = sl.DataSequence(dotted, 8, size=size, transform=transforms, seed=seed, **DOT_FIELDS)
    assert count_aligned(sequence) >= 2


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_on_every_source_and_fit(make_sequence, dotted, fit):
    sequence = make_sequence(dotted, 8, size=(56, 60), fit=fit, transform=MOVES, seed=0, **DOT_FIELDS)
    for _ in range(2):  # The second epoch comes from the cache.
        assert count_aligned(sequence) >= 5
        sequence.on_epoch_end()


def test_in_patches(make_sequence, dotted):
    patches = sl.Patches(48, per_image=2)
    assert count_aligned(make_sequence(dotted, 8, patches=patches, transform=MOVES, seed=0, **DOT_FIELDS)) >= 10


def test_a_resized_crop_brings_rows_of_mixed_sizes_to_one(dotted):
    sequence = sl.DataSequence(dotted, 8, transform=sl.RandomResizedCrop((40, 56), (0.7, 1)), seed=0, **DOT_FIELDS)
    assert sequence[0][0].shape == (8, 40, 56, 3)
    assert count_aligned(sequence) >= 6


def test_a_point_that_has_left_the_picture_never_returns(dotted):
    df = dotted[2:3].assign(Dot=[[[2, 2], [24.5, 24.5]]])
    transform = [sl.CenterCrop(20), sl.RandomAffine(0, scale=(0.2, 0.2))]
    points = sl.DataSequence(df, 1, transform=transform, **DOT_FIELDS)[0][1][2]
    np.testing.assert_allclose(points[0], [[np.nan, np.nan], [9.5, 9.5]])


@pytest.mark.parametrize("first", ["Lines", "Large"])
def test_super_resolution_pairs(dotted, first):
    df = dotted.copy()
    if first == "Large":
        df["Dot"] = [np.array(dot) * 2 + 0.5 for dot in df["Dot"]]
    pictures = {name: sl.Image(name, "grayscale", background="black") for name in (first, "Lines", "Large")}
    transform = [sl.RandomResizedCrop(40, (0.9, 1), (0.5, 2)), *MOVES[:2], sl.CenterCrop(38)]
    batch, points = sl.DataSequence(df, 8, inputs=pictures, targets=sl.Points("Dot"), transform=transform, seed=0)[0]
    assert batch["Large"].shape == (8, 76, 76, 1)
    for row in range(8):
        np.testing.assert_allclose(centre(batch["Large"][row]), centre(batch["Lines"][row]) * 2 + 0.5, atol=0.2)
        np.testing.assert_allclose(centre(batch[first][row]), points[row, 0], atol=0.2)


def test_points_follow_the_picture_of_their_own_view(dotted):
    fields = {
        "inputs": sl.Image("Lines", "grayscale", size=(30, 30), view=0),
        "targets": (sl.Image("Photo", size=(60, 60), view=1), sl.Points("Dot", view=1)),
    }
    transform = [*MOVES[:2], sl.RandomCrop(28)]
    views = sl.Views(2, group="Part")
    _, (photos, points) = sl.DataSequence(dotted.assign(Part=0), 8, views=views, transform=transform, **fields)[0]
    np.testing.assert_allclose([centre(photo) for photo in photos], points[:, 0], atol=0.2)
