"""What users stored with a release opens whole: manifests, shards, indexes and states."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stored
from painted import numbers

import seqloader as sl

FIXTURES = Path(__file__).parent / "fixtures"
STORED = FIXTURES / "stored_1_1_0"
STATES = {
    f"{path.parent.name}: {record['case']}": record
    for path in sorted(FIXTURES.glob("stored_*/states.jsonl"))
    for record in map(json.loads, path.read_text().splitlines())
}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return stored.parts(tmp_path_factory.mktemp("parts"))


@pytest.mark.filterwarnings("ignore::seqloader.SeqloaderWarning")  # The classes are uneven on purpose.
@pytest.mark.parametrize("name", STATES)
def test_a_state_goes_on_with_the_same_rows(parts, name):
    record = STATES[name]
    expected = record["rows"]
    if record["state"]["version"] == 1 and "episodes" in record["case"]:  # These go on at the same epoch and step.
        [now] = stored.RUNS[record["case"]]()
        expected = stored.rows_after(stored.state_in_mid_epoch([now], parts), record["case"], parts)
    if record["case"] == "views":  # The same parts, each of which now starts with its first angle.
        expected = [[[[row - row % 2 for row in batch] for batch in epoch] for epoch in rank] for rank in expected]
    assert stored.rows_after(record["state"], record["case"], parts) == expected


def test_a_state_of_format_1_loads_into_fields_with_other_options(parts):
    state = STATES["stored_1_1_0: shuffle"]["state"]
    target = sl.Image("Wireframe", "grayscale", background=0, size=4)
    sequence = sl.DataSequence(parts, targets=target, **stored.COMMON)
    sequence.load_state_dict(state)
    assert stored.row_numbers(sequence) == STATES["stored_1_1_0: shuffle"]["rows"][0][0]
    with pytest.raises(sl.ConfigError, match="targets was"):
        sequence.load_state_dict(STATES["stored_state_2: shuffle"]["state"])
    with pytest.raises(sl.ConfigError, match="inputs was"):
        sl.DataSequence(parts, inputs=sl.Image("Wireframe", name="x"), **stored.COMMON).load_state_dict(state)


def test_a_state_of_format_1_loads_into_the_episodes_that_errors_ask_for(parts):
    state = STATES["stored_1_1_0: episodes"]["state"]
    state = {**state, "settings": {**state["settings"], "batch_size": 6}}
    sequence = sl.DataSequence(parts[parts.Class != "c"], 4, sampler=sl.Episodes("Class", 2, 1, 1, group=None))
    sequence.load_state_dict(state)
    assert (sequence.epoch, len(list(sequence))) == (2, 10 - 2)
    with pytest.raises(sl.ConfigError, match="sampler was"):
        sl.DataSequence(parts, 6, sampler=sl.Episodes("Class", 2, 2, 1)).load_state_dict(state)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "pkl"])
def test_a_manifest_opens_whole(suffix):
    expected = stored.table()
    expected["Model"] = [str(FIXTURES / path) for path in expected.Model]
    pd.testing.assert_frame_equal(sl.load_manifest(STORED / f"manifest.{suffix}"), expected)


@pytest.mark.parametrize("suffix", ["parquet", "pkl"])
def test_a_manifest_keeps_its_pictures_and_arrays(suffix):
    df = sl.load_manifest(STORED / f"cells.{suffix}")
    pictures, poses = sl.DataSequence(df, 2, "val", targets=sl.Values("Pose"))[0]
    assert (pictures.shape, numbers(pictures)) == ((2, 2, 3, 3), [10, 20])
    np.testing.assert_array_equal(poses, [np.eye(2), np.eye(2) * 2])


@pytest.fixture(params=["with indexes", "without indexes"])
def copy_of(request, tmp_path):
    """Copies a set of shards. Indexes that come along must be used as they are, and not be built anew."""
    inodes = {}

    def copy(shards):
        folder = shutil.copytree(shards, tmp_path / "shards")
        indexes = list(folder.glob("*.index"))
        assert indexes
        for path in indexes:
            if request.param == "with indexes":
                inodes[path] = path.stat().st_ino
            else:
                path.unlink()
        return folder

    yield copy
    assert {path: path.stat().st_ino for path in inodes} == inodes


def test_shards_of_masks_of_gray_levels_give_their_classes(copy_of):
    shards = copy_of(STORED / "masks")
    with pytest.raises(sl.ConfigError, match=r"ids=\{0: 0, 128: 1, 255: 2\}"):
        sl.TFRecordSequence(shards, inputs=sl.Mask("ThreeLevels"), targets=None)
    for column, levels in stored.MASKS.items():
        field = sl.Mask(column, ids={0: 0, 128: 1, 255: 2} if column == "ThreeLevels" else None)
        (masks,) = sl.TFRecordSequence(shards, 2, "val", inputs=field, targets=None)[0]
        written = np.stack([np.rot90(levels, row) for row in range(2)])
        np.testing.assert_array_equal(masks[..., 0], np.searchsorted(np.unique(written), written))


def test_shards_that_were_padded_with_white_repeat_their_edge_or_keep_it(copy_of):
    shards = copy_of(STORED / "padded")
    pictures, targets = sl.TFRecordSequence(shards, 2, "val")[0]
    assert [np.unique(np.rint(picture * 255)).tolist() for picture in pictures] == [[10], [20]] and not targets.any()
    white = sl.Image("Model", background="white", dtype="uint8")
    (pictures,) = sl.TFRecordSequence(shards, 2, "val", inputs=white, targets=None)[0]
    assert pictures[0, :, 0, 0].tolist() == [255, 255, 10, 10, 10, 10, 255, 255]


def test_shards_of_format_3_open_whole(copy_of):
    sequence = sl.TFRecordSequence(copy_of(FIXTURES / "shards_v3"), 2, "val", targets=sl.Mask("Mask"))
    pictures, masks = sequence[0]
    assert numbers(pictures) == [10, 20] and list(sequence.df.Id) == [0, 1]
    assert masks[..., 0].tolist() == [[[0, 0, 1, 1]] * 4] * 2


def test_shards_of_format_1_open_whole(copy_of):
    inputs = tuple(sl.Image("Model", name=codec) for codec in ("zstd", "lz4", "raw", "original"))
    targets = sl.Mask("Mask"), sl.Label("Class")
    sequence = sl.TFRecordSequence(copy_of(FIXTURES / "shards_v1"), 6, "val", inputs=inputs, targets=targets)
    pictures, (masks, labels) = sequence[0]
    assert [numbers(images) for images in pictures] == [[0, 10, 20, 30, 40, 50]] * 4
    assert {images.shape for images in pictures} == {(6, 2, 3, 3)}
    assert (numbers(masks), labels.tolist()) == (list(range(6)), [1, 0] * 3)
    assert list(sequence.df.Model) == [f"memory://parts/{number}.png" for number in range(6)]
    assert list(sequence.df.Third) == [number / 3 for number in range(6)]
    assert str(sequence.df.When[5].date()) == "2020-01-06"
    np.testing.assert_array_equal(sequence.df.Pose[4], np.eye(2) * 4)


def test_a_state_of_shards_with_transforms_goes_on_with_the_same_rows():
    record = json.loads((FIXTURES / "state_v1.json").read_text())
    sequence = sl.TFRecordSequence(
        FIXTURES / "shards_v1",
        2,
        inputs=sl.Image("Model", name="zstd"),
        targets=(sl.Label("Class"), sl.Values("Third"), sl.Noise(1)),
        sampler=sl.ClassRuns("Class", 3),
        transform=[sl.RandomFlip(), sl.RandomAffine(), sl.RandomRotate90(), sl.RandomCrop(2), sl.ColorJitter()],
    )
    sequence.load_state_dict(record["state"])
    assert [thirds.tolist() for _, (_, thirds, _) in sequence] == [thirds for thirds, _ in record["rest"]]
