import os

import numpy as np
import pandas as pd
import pytest
from painted import assert_same, numbers, painted_manifest, random_manifest

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


@pytest.fixture
def parts(df):
    """Four parts of three views. Part p has the rows p, p + 4 and p + 8."""
    return df[:12].assign(Name=df.Id[:12] % 4)


def view_numbers(images):
    return np.reshape(numbers(images.reshape(-1, *images.shape[2:])), images.shape[:2])


def test_evaluation_takes_the_following_rows_of_the_part(make_sequence, parts):
    targets = (
        sl.Image("Wireframe"),
        sl.Values("Id"),
        sl.Values("Id", view="all", name="all"),
        sl.Label("Id", view=1, name="1"),
    )
    sequence = make_sequence(parts, 12, "val", views=sl.Views(2), targets=targets)
    for _ in range(2):
        images, (wireframes, firsts, ids, seconds) = sequence[0]
        assert images.shape == (12, 2, 8, 8, 3)
        assert ids.tolist() == [[row, (row + 4) % 12] for row in range(12)]
        assert view_numbers(images).tolist() == (255 - view_numbers(wireframes)).tolist() == ids.tolist()
        assert firsts.tolist() == ids[:, 0].tolist() == sequence.rows(0).Id.tolist()
        assert seconds.tolist() == ids[:, 1].tolist()


def test_once_gives_each_part_one_sample_with_views_drawn_anew(make_sequence, parts):
    sequence, seen = make_sequence(parts, 4, views=sl.Views(3, once=True), targets=None, seed=0), set()
    for _ in range(12):
        ((images,),) = sequence
        views = view_numbers(images)
        assert sorted(views.ravel()) == list(range(12)) and not np.ptp(views % 4, axis=1).any()
        seen.update(map(tuple, views))
        sequence.on_epoch_end()
    assert len(seen) > 16
    (images,) = make_sequence(parts, 4, "val", views=sl.Views(3, once=True), targets=None)[0]
    assert view_numbers(images).tolist() == np.arange(12).reshape(3, 4).T.tolist()


def test_one_angle_in_and_another_out_reads_only_those_files(tmp_path):
    df = painted_manifest(tmp_path, 2, classes=1).assign(Name="one part")
    os.remove(df.Wireframe[0])
    fields = {"inputs": sl.Image("Model", view=0), "targets": sl.Image("Wireframe", view=1)}
    images, wireframes = sl.DataSequence(df, 1, "val", views=sl.Views(2), **fields)[0]
    assert (numbers(images), numbers(wireframes), images.ndim) == ([0], [254], 4)


def test_parts_are_read_from_paths_in_the_default_layout(tmp_path):
    from seqloader.demo import draw_parts

    df = sl.build_manifest(draw_parts(tmp_path, classes=1, parts=2, angles=2, size=16))
    bare = df[["Model", "Wireframe"]]
    assert_same(*(sl.DataSequence(rows, 4, views=sl.Views(2), seed=0)[0] for rows in (df, bare)))


def test_a_small_group_repeats_rows_with_one_warning(parts):
    with pytest.warns(sl.SeqloaderWarning, match="4 of 4 groups have fewer than 5 rows") as caught:
        sequence = sl.DataSequence(parts, 12, views=sl.Views(5), targets=None)
        sequence.update(parts)
    assert len(caught) == 1
    assert all(len(set(views)) == 3 for views in view_numbers(sequence[0][0]))


@pytest.mark.parametrize(("group", "alike"), [("Id", True), ((), False)])
@pytest.mark.parametrize("axis", [True, False])
def test_views_share_one_draw_unless_they_are_unpaired(tmp_path, group, alike, axis):
    df = random_manifest(tmp_path, 1).iloc[[0] * 16]
    inputs = sl.Image("Model") if axis else (sl.Image("Model", view=0), sl.Image("Model", view=1, name="other"))
    transform = [sl.RandomAffine(40), sl.ColorJitter()]
    (images,) = sl.DataSequence(
        df, 16, views=sl.Views(2, group=group), inputs=inputs, targets=None, transform=transform
    )[0]
    first, second = images.swapaxes(0, 1) if axis else images
    assert [np.array_equal(*pair) for pair in zip(first, second, strict=True)] == [alike] * 16
    assert len(np.unique(first, axis=0)) == 16


def test_a_function_changes_each_picture_once(parts):
    def count_up(sample, rng):
        for array in sample.values():
            array += 1
        return sample

    targets = sl.Image("Model", view=1, name="second")
    images, seconds = sl.DataSequence(parts, 1, "val", views=sl.Views(3), targets=targets, transform=count_up)[0]
    assert (view_numbers(images).tolist(), numbers(seconds)) == ([[1, 5, 9]], [5])


def test_points_and_noise_get_an_axis_of_views(parts):
    parts["Dot"] = [[[row / 2, 1]] for row in parts.Id]
    targets = sl.Points("Dot"), sl.Noise(2, view="all")
    _, (points, noise) = sl.DataSequence(parts, 1, "val", size=16, views=sl.Views(3), targets=targets)[0]
    assert points.tolist() == [[[[0.5, 2.5]], [[4.5, 2.5]], [[8.5, 2.5]]]]
    assert len(np.unique(noise)) == noise.size == 6


def test_ranks_and_resume(make_sequence, parts):
    def rank(number):
        return make_sequence(parts, 1, views=sl.Views(2, once=True), targets=None, seed=3, shard=(number, 2))

    first, second = list(rank(0)), list(rank(1))
    assert sorted(view_numbers(images)[0, 0] % 4 for (images,) in first + second) == [0, 1, 2, 3]
    saved, resumed = rank(0), rank(1)
    loop = iter(saved)
    next(loop)
    resumed.load_state_dict(saved.state_dict())
    assert_same(list(resumed), second[1:])


def test_a_state_from_other_groups_is_refused(parts):
    state = sl.DataSequence(parts, views=sl.Views(2)).state_dict()
    with pytest.raises(sl.ConfigError, match="data was"):
        sl.DataSequence(parts.assign(Class="a", Name=parts.Id // 3), views=sl.Views(2)).load_state_dict(state)


def test_a_bad_view_names_its_own_row_and_its_sample_is_replaced(parts, tmp_path):
    parts.loc[8, "Model"] = str(tmp_path / "gone.png")
    with pytest.raises(sl.SampleError, match="Row 8"):
        sl.DataSequence(parts, 1, "val", views=sl.Views(3))[0]
    sequence = sl.DataSequence(parts, 12, views=sl.Views(3), on_error="replace")
    with pytest.warns(sl.SeqloaderWarning, match="Row 8"):
        views = view_numbers(sequence[0][0])
    assert (views % 4).all() and not np.ptp(views % 4, axis=1).any()
    assert sequence.replaced["row"].tolist() == [0, 4, 8]
    assert sequence.replaced["path"].str.endswith("gone.png").all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"views": None, "inputs": sl.Image("Model", view=0)}, "Pass views="),
        ({"inputs": sl.Image("Model", view=2)}, "from 0 to 1"),
        ({"views": 2}, r"sl.Views\(count\)"),
        ({"views": sl.Views(2, group="Part")}, "no column 'Part'"),
        ({"df": pd.DataFrame({"Model": ["a.png"], "Wireframe": ["b.png"]})}, r"group=\(\)"),
    ],
)
def test_what_cannot_work_is_refused_at_once(parts, keywords, message):
    with pytest.raises(sl.SeqloaderError, match=message):
        sl.DataSequence(**{"df": parts, "views": sl.Views(2), **keywords})
