"""What is unusual but sound gets a note or a conflict, and stays in the set."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl


def photo(seed, size=(16, 24)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8))


def mask(size=(16, 24), rows=8):
    ids = np.zeros(size, np.uint8)
    ids[:rows] = 1
    return Image.fromarray(ids)


def pairs(inputs, targets, **columns):
    cells = {"Input": np.empty(len(inputs), object), "Target": np.empty(len(inputs), object)}
    for row, pair in enumerate(zip(inputs, targets, strict=True)):
        cells["Input"][row], cells["Target"][row] = pair
    return pd.DataFrame({**cells, **columns})


def found(report):
    return list(report.problems[["row", "column", "kind"]].itertuples(index=False, name=None))


def of_sizes(input_sizes, target_sizes):
    return pairs([photo(row, size) for row, size in enumerate(input_sizes)], [mask(size, 3) for size in target_sizes])


@pytest.mark.parametrize(
    "target_size",
    [
        lambda height, width: (height, width),
        lambda height, width: (4 * height + 3, 4 * width),
        lambda height, width: (height // 2, width // 2),
        lambda height, width: (12, 12),
        lambda height, width: (8, 12),
    ],
    ids=["equal", "four times", "half", "square", "one size"],
)
def test_portraits_among_landscapes_are_a_note(target_size):
    sizes = [(16, 24)] * 3 + [(24, 16)] * 3 + [(33, 41)]
    report = sl.check_manifest(of_sizes(sizes, [target_size(*size) for size in sizes]))
    assert report.ok and any("'Input' has 3 sizes" in note for note in report.notes)


@pytest.mark.parametrize("wrong", [(48, 32), (32, 60)])
def test_a_partner_of_other_proportions_is_a_problem(wrong):
    report = sl.check_manifest(of_sizes([(16, 24)] * 7, [(32, 48)] * 6 + [wrong]))
    assert found(report) == [(6, "Target", "size")]


def test_partners_of_one_proportion_may_have_any_size():
    report = sl.check_manifest(of_sizes([(16, 24)] * 7, [(16, 24)] * 4 + [(8, 12), (11, 16), (64, 96)]))
    assert report.ok and any("differ in size in 3 of 7" in note for note in report.notes)


def with_empty_masks(rows, empty, **columns):
    targets = [mask(rows=0)] * empty + [mask()] * (rows - empty)
    return pairs([photo(row) for row in range(rows)], targets, **columns)


@pytest.mark.parametrize("empty", [3, 5, 7])
def test_common_empty_masks_are_a_note_but_blank_photos_stay_problems(empty):
    df = with_empty_masks(7, empty)
    for row in range(4):
        df.at[row, "Input"] = Image.new("RGB", (24, 16))
    report = sl.check_manifest(df)
    assert found(report) == [(row, "Input", "blank") for row in range(4)]
    assert any(f"{empty} empty masks" in note for note in report.notes)


@pytest.mark.slow
def test_a_small_class_without_defects_is_kept_and_a_lone_empty_mask_is_not():
    df = with_empty_masks(81, 4, Class=["good"] * 3 + ["scratched"] * 78)
    assert found(sl.check_manifest(df)) == [(3, "Target", "blank")]


def test_one_picture_with_two_targets_is_a_conflict():
    inputs = [photo(seed) for seed in (0, 1, 0, 0, 0)]
    report = sl.check_manifest(pairs(inputs, [mask(rows=rows) for rows in (8, 8, 9, 9, 8)]))
    assert found(report) == [(2, "Target", "conflict"), (3, "Input", "duplicate"), (4, "Input", "duplicate")]
    assert [text[text.index("row ") :][:5] for text in report.problems["message"]] == ["row 0", "row 2", "row 0"]


def test_equal_views_of_a_part_conflict_only_if_their_targets_look_different():
    whole = np.pad(np.full((64, 64), 255, np.uint8), 96)
    chipped = whole.copy()
    chipped[96, 96] = 0
    targets = [Image.fromarray(target) for target in (whole, chipped, np.roll(whole, 40, axis=0))]
    df = pairs([photo(0, (256, 256))] * 3, targets, Name="washer", Angle=range(3))
    assert found(sl.check_manifest(df)) == [(2, "Target", "conflict")]


@pytest.mark.parametrize("rows", [1, 2])
def test_one_or_two_pairs_of_a_small_and_a_large_picture_are_a_note(rows):
    report = sl.check_manifest(of_sizes([(16, 24)] * rows, [(32, 48)] * rows))
    assert report.ok and any("differ in size" in note for note in report.notes)
