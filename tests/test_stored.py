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
    assert stored.rows_after(record["state"], record["case"], parts) == record["rows"]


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


@pytest.mark.parametrize("column", stored.MASKS)
def test_shards_keep_the_classes_of_a_mask_of_gray_levels(copy_of, column):
    masks = sl.TFRecordSequence(copy_of(STORED / "masks"), 2, "val", inputs=sl.Mask(column), targets=None)[0]
    written = np.stack([np.rot90(stored.MASKS[column], row) for row in range(2)])
    # The same regions in the same order, whichever ids they get.
    regions, written_regions = (np.unique(np.ravel(levels), return_inverse=True)[1] for levels in (masks, written))
    np.testing.assert_array_equal(regions, written_regions)


def test_shards_keep_their_white_padding(copy_of):
    pictures, targets = sl.TFRecordSequence(copy_of(STORED / "padded"), 2, "val")[0]
    expected_pictures, expected_targets = np.ones((2, 8, 8, 3)), np.ones((2, 8, 8, 1))
    expected_pictures[0, 2:6], expected_pictures[1, 2:6], expected_targets[:, 2:6] = 10 / 255, 20 / 255, 0
    np.testing.assert_allclose(pictures, expected_pictures, atol=1e-6)
    np.testing.assert_allclose(targets, expected_targets, atol=1e-6)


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
