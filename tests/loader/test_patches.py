import json
import weakref
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from painted import assert_same, epoch_numbers, numbers, painted_manifest, save

import seqloader as sl

BYTES = {"inputs": sl.Image("Model", dtype="uint8"), "targets": None}


def coordinates(row, height, width):
    """Each pixel holds its picture's row, its y and its x."""
    return np.dstack([np.full((height, width), row), *np.indices((height, width))]).astype(np.uint8)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """Pictures of several sizes, each with a mask of twice its size that holds the picture's x."""
    folder, rows = tmp_path_factory.mktemp("maps"), []
    for row in range(9):
        picture = coordinates(row, 20 + row, 30 - row)
        mask = picture[..., 2].repeat(2, axis=0).repeat(2, axis=1)
        rows.append({"Model": save(folder / f"{row}.png", picture), "Mask": save(folder / f"m{row}.png", mask)})
    return pd.DataFrame(rows).assign(Id=range(9))


def corners(sequence):
    return [tuple(corner) for batch in sequence for corner in batch[0][:, 0, 0].tolist()]


def test_all_fields_get_one_window_and_batches_mix_pictures(make_sequence, maps):
    targets = sl.Mask("Mask"), sl.Values("Id"), sl.Noise(1)
    sequence = make_sequence(maps, 6, patches=sl.Patches((4, 5), per_image=4), inputs=BYTES["inputs"], targets=targets)
    assert len(sequence) == 6
    assert Counter(row for row, _, _ in corners(sequence)) == dict.fromkeys(range(9), 4)
    for index in range(6):
        images, (masks, ids, noise) = sequence[index]
        assert (images.shape, masks.shape) == ((6, 4, 5, 3), (6, 8, 10, 1))
        assert (images - images[:, :1, :1] == coordinates(0, 4, 5)).all()
        assert (masks[:, 1::2, 1::2] == images[..., 2:]).all()
        assert numbers(images) == ids.tolist() == sequence.rows(index).Id.tolist()
        assert len(set(ids)) >= 4 and len(set(noise.ravel())) == 6


def test_windows_are_new_in_training_and_otherwise_fixed(maps):
    def two_epochs(mode):
        sequence = sl.DataSequence(maps, 4, mode, patches=sl.Patches(4, per_image=3), **BYTES)
        first = corners(sequence)
        sequence.on_epoch_end()
        return first, corners(sequence)

    first, second = two_epochs("train")
    assert len(set(first) & set(second)) < 4
    first, second = two_epochs("val")
    assert first == second == two_epochs("val")[0]
    assert [row for row, _, _ in first] == np.arange(9).repeat(3).tolist() and len(set(first)) > 24


@pytest.mark.parametrize("mode", ["train", "val"])
@pytest.mark.parametrize(("threads", "batch_size", "per_image"), [(1, 4, 16), (4, 16, 16), (8, 32, 3), (2, 1, 5)])
def test_a_picture_is_decoded_once_an_epoch_and_soon_let_go(mode, threads, batch_size, per_image):
    reads, alive, most_alive = Counter(), weakref.WeakValueDictionary(), []

    def read(cell):
        reads[cell] += 1
        alive[cell] = picture = coordinates(cell, 16, 16)
        most_alive.append(len(alive))
        return picture

    options = {"inputs": sl.Image("Id", read=read), "targets": None, "threads": threads}
    patches = sl.Patches(4, per_image=per_image)
    sequence = sl.DataSequence(pd.DataFrame({"Id": range(120)}), batch_size, mode, patches=patches, **options)
    reads.clear()  # of the look at what the column holds
    assert len(epoch_numbers(sequence)) == 120 * per_image
    assert reads == dict.fromkeys(range(120), 1)
    assert max(most_alive) <= max(16, 6 * batch_size // per_image)


def test_reads_out_of_order_hold_few_pictures():
    alive = weakref.WeakValueDictionary()

    def read(cell):
        alive[cell] = picture = coordinates(cell, 16, 16)
        return picture

    options = {"inputs": sl.Image("Id", read=read), "targets": None, "patches": sl.Patches(4, per_image=16), "seed": 0}
    sequence = sl.DataSequence(pd.DataFrame({"Id": range(100)}), 8, **options)
    backwards = [sequence[index] for index in range(199, 0, -8)]
    assert len(alive) <= 16
    assert_same(backwards, list(sl.DataSequence(sequence.df, 8, **options))[199:0:-8])


def test_a_small_picture_is_padded(make_sequence, tmp_path):
    path = save(tmp_path / "a.png", np.full((2, 6), 7, np.uint8))
    df = pd.DataFrame({"Model": [path], "Mask": path, "Weight": path})
    fields = {
        "inputs": sl.Image("Model", dtype="uint8", background=9),
        "targets": sl.Mask("Mask", ignore_id=-1),
        "weights": sl.Image("Weight", "grayscale", dtype="uint8"),
    }
    batch = make_sequence(df, patches=sl.Patches(4), **fields)[0]
    assert [array[0, :, 3, 0].tolist() for array in batch] == [[7, 7, 9, 9], [7, 7, -1, -1], [7, 7, 0, 0]]
    assert (make_sequence(df, patches=sl.Patches(4), targets=sl.Mask("Mask"))[0][1] == 7).all()


def test_a_function_that_writes_into_a_patch_spoils_no_other(maps):
    def count_up(sample, rng):
        sample["Model"][..., 0] += 100
        return sample

    sequence = sl.DataSequence(maps[:1], 8, patches=sl.Patches(20, per_image=8), transform=count_up, **BYTES)
    assert (sequence[0][0][..., 0] == 100).all()


def test_ranks_get_whole_pictures_and_resume_at_any_world_size(maps):
    def ranks(world_size):
        options = {"patches": sl.Patches(4, per_image=6), "seed": 0, **BYTES}
        return [sl.DataSequence(maps[:8], 4, shard=(rank, world_size), **options) for rank in range(world_size)]

    whole, shares = corners(ranks(1)[0]), [corners(rank) for rank in ranks(2)]
    assert sorted(whole) == sorted(shares[0] + shares[1])
    assert not {row for row, _, _ in shares[0]} & {row for row, _, _ in shares[1]}
    before = ranks(2)
    done = [corner for rank in before for corner in corners(islice(rank, 2))]
    state = json.loads(json.dumps(before[0].state_dict()))
    for world_size in (1, 2, 3):
        after = ranks(world_size)
        for rank in after:
            rank.load_state_dict(state)
        assert sorted(done + [corner for rank in after for corner in corners(rank)]) == sorted(whole)
        assert len(set(map(len, after))) == 1
    with pytest.raises(sl.ConfigError, match=r"patches was Patches\(size=\(4, 4\), per_image=6\) but is none"):
        sl.DataSequence(maps[:8], 4, **BYTES).load_state_dict(state)


def test_a_bad_row_is_replaced_for_all_its_patches(tmp_path):
    df = painted_manifest(tmp_path, 12)
    df.loc[5, "Wireframe"] = str(tmp_path / "gone.png")
    sequence = sl.DataSequence(df, 8, patches=sl.Patches(4, per_image=4), on_error="replace", threads=3)
    with pytest.warns(sl.SeqloaderWarning, match="Row 5"):
        counts = Counter(epoch_numbers(sequence))
    assert sorted(counts.values()) == [4] * 10 + [8] and 5 not in counts


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"views": sl.Views(2)}, "cannot be combined"),
        ({"sampler": sl.ClassRuns("Class", 2)}, "combined with ClassRuns"),
        ({"sampler": sl.Episodes("Class", 2, 1)}, "combined with Episodes"),
        ({"patches": 256}, r"sl.Patches\(size"),
        ({"size": 8, "targets": sl.Image("Wireframe", size=12)}, "whole factors"),
        ({"inputs": sl.Values("Id"), "targets": None}, "need pictures"),
    ],
)
def test_what_cannot_work_is_refused_at_once(df, keywords, message):
    with pytest.raises(sl.ConfigError, match=message):
        sl.DataSequence(df, **{"patches": sl.Patches(4), **keywords})


@pytest.mark.parametrize("mode", ["train", "val"])
@pytest.mark.parametrize("target", [sl.Mask("Mask", ignore_id=9), sl.Image("Lines", dtype="uint8")], ids=repr)
def test_a_share_of_the_windows_holds_foreground(make_sequence, tmp_path, mode, target):
    rows = []
    for row, spot in enumerate([(0, 0), (199, 239), (77, 130), None]):
        mask = np.full((200, 240), 2, np.uint8)
        if spot:
            mask[spot] = 1
        lines = np.dstack([mask * 0, mask, mask * 0])
        mask[:, 1:129] = 9
        pictures = {"Model": coordinates(row, 100, 120), "Mask": mask, "Lines": lines}
        rows.append({name: save(tmp_path / f"{name}{row}.png", pixels) for name, pixels in pictures.items()})
    patches = sl.Patches(3, per_image=8, foreground=0.25)
    settings = {"inputs": BYTES["inputs"], "targets": target, "patches": patches, "seed": 0}
    images, targets = make_sequence(pd.DataFrame(rows), 32, mode, **settings)[0]
    assert Counter(images[(targets == 1).any(axis=(1, 2, 3)), 0, 0, 0].tolist()) == {0: 2, 1: 2, 2: 2}


def test_foreground_needs_a_share_and_a_picture_as_target(maps):
    with pytest.raises(sl.ConfigError, match="from 0 to 1"):
        sl.Patches(4, foreground=50)
    with pytest.raises(sl.ConfigError, match="drop foreground="):
        sl.DataSequence(maps, patches=sl.Patches(4, foreground=0.5), **BYTES)
