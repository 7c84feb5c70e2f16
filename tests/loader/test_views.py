import os
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from painted import assert_same, numbers, painted_manifest, random_manifest, save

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


def epoch_views(sequence):
    return [views for batch in sequence for views in view_numbers(batch[0]).tolist()]


@pytest.mark.parametrize("mode", ["train", "val"])
def test_once_gives_the_views_of_each_part_in_the_natural_order_of_angle(make_sequence, parts, mode):
    parts["Angle"] = np.repeat(["Angle 10", "Angle 1", "Angle 2"], 4)
    sequence = make_sequence(parts, 4, mode, views=sl.Views(3, once=True), targets=sl.Values("Id"), seed=0)
    images, ids = sequence[0]
    views = view_numbers(images)
    assert sorted(views.tolist()) == [[part + 4, part + 8, part] for part in range(4)]
    assert sequence.rows(0).Id.tolist() == ids.tolist() == views[:, 0].tolist()


def test_without_an_angle_paths_give_the_order_and_training_draws_fewer_views_anew(tmp_path):
    paths = [save(tmp_path / f"cam{number}.png", np.full((2, 2, 3), number, np.uint8)) for number in (10, 2, 1, 9)]
    df, seen = pd.DataFrame({"Model": paths, "Name": "part"}), set()
    sequence = sl.DataSequence(df, 1, views=sl.Views(2, once=True), targets=None, seed=0)
    for epoch in range(40):
        sequence.set_epoch(epoch)
        seen.update(map(tuple, epoch_views(sequence)))
    assert seen == set(combinations([1, 2, 9, 10], 2))
    assert epoch_views(sl.DataSequence(df, 1, "val", views=sl.Views(2, once=True), targets=None)) == [[1, 2]]


@pytest.fixture
def clips(df):
    """Two clips, of the rows 0 to 6 and 7 to 11, in a shuffled manifest."""
    return df[:12].assign(Clip=df.Id[:12] // 7, Frame=[f"f{row + 5}" for row in range(12)]).sample(12, random_state=0)


WINDOWS = [[first, first + 1, first + 2] for first in (0, 1, 2, 3, 4, 7, 8, 9)]
NEIGHBOURS = {"views": sl.Views(3, group="Clip", order="Frame"), "targets": None, "seed": 0}


@pytest.mark.parametrize("mode", ["train", "val"])
def test_order_gives_each_whole_window_once_over_all_ranks(make_sequence, clips, mode):
    ranks = [make_sequence(clips, 2, mode, shard=(rank, 2), **NEIGHBOURS) for rank in range(2)]
    assert sorted(epoch_views(ranks[0]) + epoch_views(ranks[1])) == WINDOWS


def test_a_clip_without_a_whole_window_is_left_out_even_as_a_substitute(clips, tmp_path):
    sequence = sl.DataSequence(clips, 8, on_error="replace", **NEIGHBOURS)
    clips.loc[0, "Model"] = str(tmp_path / "gone.png")
    with pytest.warns(sl.SeqloaderWarning) as caught:
        sequence.update(clips[clips.Id < 9])
        for epoch in range(8):
            sequence.set_epoch(epoch)
            views = epoch_views(sequence)
            assert len(views) == 5 and set(map(tuple, views)) == set(map(tuple, WINDOWS[1:5]))
    assert "1 of 2 groups have fewer than 3 rows, so they hold no whole window" in str(caught[0].message)


def test_once_gives_one_window_of_each_clip(clips):
    views, seen = sl.Views(3, group="Clip", order="Frame", once=True), set()
    sequence = sl.DataSequence(clips, 2, views=views, targets=None, seed=0)
    for epoch in range(30):
        sequence.set_epoch(epoch)
        assert sorted(window[0] // 7 for window in epoch_views(sequence)) == [0, 1]
        seen.update(map(tuple, epoch_views(sequence)))
    assert seen == set(map(tuple, WINDOWS))


def test_negatives_come_last_and_from_other_groups(make_sequence, parts):
    settings = {"views": sl.Views(4, negatives=2), "targets": sl.Values("Id", view="all")}
    sequence, pairs = make_sequence(parts, 12, seed=0, **settings), set()
    for epoch in range(12):
        sequence.set_epoch(epoch)
        images, ids = sequence[0]
        assert view_numbers(images).tolist() == ids.tolist() and all(len(set(views)) == 4 for views in ids)
        assert (ids[:, :1] % 4 == ids % 4).tolist() == [[True, True, False, False]] * 12
        pairs.update(zip(ids[:, 0] % 4, ids[:, 3], strict=True))
    assert len(pairs) > 30
    assert_same(*(make_sequence(parts, 12, "val", seed=seed, **settings)[0] for seed in (1, 2)))


def test_windows_and_negatives_resume_exactly_and_only_in_the_same_order(clips):
    settings = {**NEIGHBOURS, "views": sl.Views(4, group="Clip", order="Frame", negatives=1)}
    saved, resumed = (sl.DataSequence(clips, 2, **settings) for _ in range(2))
    loop = iter(saved)
    next(loop)
    state = saved.state_dict()
    resumed.load_state_dict(state)
    assert_same(list(resumed), list(loop))
    with pytest.raises(sl.ConfigError, match="data was"):
        sl.DataSequence(clips.assign(Frame=-clips.Id), 2, **settings).load_state_dict(state)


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
        ({"views": sl.Views(2, order="Frame")}, "no column 'Frame'"),
        ({"views": sl.Views(2, order="Name")}, "no 'Name' of its own"),
        ({"views": sl.Views(4, order="Id")}, "largest group has 3 rows"),
        ({"views": sl.Views(2, group=(), negatives=1)}, "needs other groups"),
        ({"views": 2}, r"sl.Views\(count\)"),
        ({"views": sl.Views(2, group="Part")}, "no column 'Part'"),
        ({"df": pd.DataFrame({"Model": ["a.png"], "Wireframe": ["b.png"]})}, r"group=\(\)"),
    ],
)
def test_what_cannot_work_is_refused_at_once(parts, keywords, message):
    with pytest.raises(sl.SeqloaderError, match=message):
        sl.DataSequence(**{"df": parts, "views": sl.Views(2), **keywords})
