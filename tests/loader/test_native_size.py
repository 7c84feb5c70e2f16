import numpy as np
import pandas as pd
import pytest
from painted import assert_same, save

import seqloader as sl


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder, sizes = tmp_path_factory.mktemp("mixed"), [(3, 9), (6, 2), (2, 2)]
    paths = [save(folder / f"{n}.png", np.full(size, 1 + n, np.uint8)) for n, size in enumerate(sizes)]
    doubled = [save(folder / f"x{n}.png", np.ones((2 * h, 2 * w), np.uint8)) for n, (h, w) in enumerate(sizes)]
    return pd.DataFrame({"Model": paths, "Mask": paths, "Weight": paths, "Doubled": doubled})


def test_a_batch_is_padded_to_its_largest_picture(make_sequence, mixed):
    fields = {
        "inputs": sl.Image("Model", dtype="uint8", background=9),
        "targets": (sl.Mask("Mask", ignore_id=-1), sl.Image("Doubled"), sl.Image("Model", size=5, name="fixed")),
        "weights": sl.Mask("Weight"),
    }
    sequence = make_sequence(mixed, 2, "val", size="native", pad_to_multiple=4, **fields)
    images, (masks, doubled, fixed), weights = sequence[0]
    assert [array.shape[1:3] for array in (images, doubled, fixed)] == [(8, 12), (16, 24), (5, 5)]
    for array, fill in ((images, 9), (masks, -1), (weights, 0)):
        expected = np.full((2, 8, 12), fill)
        expected[0, :3, :9], expected[1, :6, :2] = 1, 2
        assert array[..., 0].tolist() == expected.tolist()
    assert sequence[1][0].shape == (1, 4, 4, 3)


def test_padding_comes_after_the_transforms_at_any_thread_count(mixed):
    options = {"size": "native", "targets": None, "transform": sl.RandomFlip(vertical=True), "seed": 0}
    batches = [sl.DataSequence(pd.concat([mixed] * 4), 12, threads=threads, **options)[0] for threads in (1, 5)]
    assert_same(*batches)
    assert len(batches[0]) == 1 and (batches[0][0][:, :2, :2] < 0.5).all()


def test_views_of_different_sizes_are_padded(mixed):
    sequence = sl.DataSequence(mixed, 1, "val", size="native", views=sl.Views(2, group=()), targets=None)
    assert [images.shape for (images,) in sequence] == [(1, 2, 6, 9, 3), (1, 2, 6, 2, 3), (1, 2, 3, 9, 3)]


def test_a_dataset_leaves_the_sides_open(mixed):
    dataset = sl.DataSequence(mixed, 1, "val", size="native", targets=None).to_tf_dataset()
    assert dataset.element_spec[0].shape.as_list() == [None, None, None, 3]
    assert [tuple(images.shape[1:3]) for (images,) in dataset] == [(3, 9), (6, 2), (2, 2)]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inputs": sl.Image("Model", background=9), "targets": sl.Mask("Mask")}, "ignore_id"),
        ({"fit": "pad"}, "no meaning"),
        ({"size": 8, "pad_to_multiple": 4}, "only at native size"),
        ({"pad_to_multiple": 10**6}, "past the limit"),
        ({"pad_to_multiple": 0}, "at least 1"),
    ],
)
def test_what_cannot_work_is_refused_at_once(mixed, keywords, message):
    with pytest.raises(sl.ConfigError, match=message):
        sl.DataSequence(mixed, **{"size": "native", "targets": None, **keywords})


def test_shards_need_the_whole_pictures(mixed, tmp_path):
    sl.write_shards(mixed, tmp_path, size=4, fields=sl.Image("Model"), codec="zstd")
    with pytest.raises(sl.ConfigError, match=r"stored with size=\(4, 4\)"):
        sl.TFRecordSequence(tmp_path, size="native", targets=None)
    sl.write_shards(mixed, tmp_path, size=4, fields=sl.Image("Model"), codec="original")
    assert sl.TFRecordSequence(tmp_path, size="native", targets=None)[0][0].shape == (3, 6, 9, 3)
