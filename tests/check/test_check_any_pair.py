"""Wrong pairs among masks, depth maps and photos. The sets and the faults come from the benchmark."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

import seqloader as sl

sys.path.append(str(Path(__file__).parents[2]))  # A bare `pytest` leaves the repository off the path.
made_pairs, bench = import_module("benchmarks.made_pairs"), import_module("benchmarks.wrong_pairs")


def made(maker, rows):
    """The inputs and the targets, as two lists."""
    return map(list, zip(*made_pairs.made(maker, rows), strict=True))


def check(columns, **options):
    df = pd.DataFrame({name: pd.Series(cells, dtype=object) for name, cells in columns.items()})
    return sl.check_manifest(df, columns=list(columns), progress=False, **options)


def mismatches(report):
    problems = report.problems.query("kind == 'mismatch'")
    return dict(zip(zip(problems["row"], problems["column"], strict=True), problems["message"], strict=True))


@pytest.mark.slow
def test_each_fault_is_named_in_masks_of_small_ids_and_mixed_sizes_that_are_listed_first():
    photos, masks = made(made_pairs.cut_outs, 32)
    wrong = list(masks)
    wrong[1], wrong[30] = masks[30], masks[1]
    wrong[4:7] = masks[5:8]
    wrong[10] = np.fliplr(masks[10])
    wrong[12] = np.rot90(masks[12])
    wrong[14] = np.roll(masks[14], 6, axis=1)
    wrong[16] = 255 - masks[16]
    wrong[18] = np.zeros_like(masks[18])
    expected = {
        1: "input of row 30 better",
        4: "row 5, in a run of rows that are off by one",
        5: "row 6, in a run",
        6: "row 7, in a run",
        10: "flipped from left to right",
        12: "turned by 90° clockwise",
        14: "pixels right",
        16: "inverted",
        30: "input of row 1 better",
    }
    found = mismatches(check({"a": wrong, "b": photos}))
    assert list(found) == [(row, "a") for row in expected]
    assert all(words in found[row, "a"] for row, words in expected.items())


@pytest.mark.slow
def test_each_of_several_targets_is_tested_against_an_input_with_transparency():
    photos, depths = made(made_pairs.depth_with_nan, 12)
    near = [np.uint8(cv2.medianBlur(np.nan_to_num(depth), 3) < 5) for depth in depths]
    photos = [np.dstack([photo, np.full(photo.shape[:2], 250, np.uint8)]) for photo in photos]
    depths[3], near[7] = np.flipud(depths[3]), near[2]
    assert list(mismatches(check({"Depth": depths, "Photo": photos, "Near": near}))) == [(3, "Depth"), (7, "Near")]


def test_a_small_input_is_not_taken_for_the_target_of_its_large_picture():
    small, large = made(made_pairs.small_and_large, 10)
    large[2] = np.rot90(large[2], 2)
    found = mismatches(check({"a": small, "b": large}))
    assert list(found) == [(2, "b")] and "turned by 180°" in found[2, "b"]


def test_a_set_that_is_off_by_one_throughout_is_found():
    noisy, clean = made(made_pairs.noisy_and_clean, 14)
    found = mismatches(check({"a": noisy[:-1], "b": clean[1:]}))
    assert all(f"row {row + 1}, in a run" in found[row, "b"] for row in range(12))


@pytest.mark.parametrize(
    ("maker", "rows", "reason"),
    [
        pytest.param(made_pairs.tiny_defects, 20, "tiny or faint", marks=pytest.mark.slow),
        (made_pairs.unpaired, 10, "hardly better than any other"),
        pytest.param(made_pairs.unregistered_depth, 30, "not registered", marks=pytest.mark.slow),
        (made_pairs.noisy_and_clean, 7, "too few rows"),
    ],
)
def test_a_set_without_signal_gets_a_note_and_no_mismatch(maker, rows, reason):
    inputs, targets = made(maker, rows)
    targets[0], targets[1] = targets[1], targets[0]
    report = check({"a": inputs, "b": targets})
    assert not mismatches(report)
    assert any("not tested for mismatches" in note and reason in note for note in report.notes)


@pytest.mark.slow
def test_partners_are_named_across_splits_and_across_the_windows_of_a_large_set(monkeypatch):
    # With smaller limits, 134 rows take the path of a large set, in two windows that meet at row 67.
    for name, limit in (("mismatches._WINDOW", 128), ("survey._MOST_ROWS_KEPT", 128), ("survey._SAMPLED_ROWS", 64)):
        monkeypatch.setattr(f"seqloader.check.{name}", limit)
    rng = np.random.default_rng(0)
    fields = [made_pairs.smooth_noise(rng, 8, 32, 32) for _ in range(134)]
    photos = [made_pairs.with_grain(rng, 100 + 50.0 * (field > 0.3), 12) for field in fields]
    masks = [np.uint8(field > 0.3) for field in fields]
    wrong = list(masks)
    wrong[3], wrong[133] = masks[133], masks[3]
    wrong[9] = masks[100]
    wrong[65:69] = masks[66:70]
    df = bench.manifest(photos, wrong)
    problems = sl.check_manifest({"train": df[:132], "val": df[132:]}, columns=["a", "b"]).problems
    problems = problems.query("kind == 'mismatch'")
    assert problems["row"].tolist() == [3, 9, 65, 66, 67, 68, 1]
    partners = ["1 of split 'val'", *(f"{row} of split 'train'" for row in (100, 66, 67, 68, 69, 3))]
    assert all(f"row {partner}" in text for partner, text in zip(partners, problems["message"], strict=True))


@pytest.mark.slow
def test_the_result_is_the_same_on_any_executor():
    photos, masks = made(made_pairs.cut_outs, 30)
    columns = {"a": photos, "b": bench.seeded(masks, 0.3, 0)[0]}
    expected = check(columns).to_dict()
    assert expected["counts"]["mismatch"] >= 8
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))):
        with executor:
            assert check(columns, executor=executor).to_dict() == expected


def assert_rates(counts):
    assert counts["found"] >= 0.85 * counts["faulty"] > 0
    assert counts["alarms"] <= 0.01 * counts["right"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["noisy_and_clean", "depth_in_16_bits"])
def test_rates_on_made_sets(name):
    assert_rates(bench.tally(made_pairs.made(getattr(made_pairs, name), 80), 0.3, seed=0))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ultrasound", "blood_cells"])
def test_rates_on_real_masks(real_data, name):
    assert_rates(bench.tally(bench.load(name, real_data), 0.2, seed=0))


@pytest.mark.slow
def test_video_frames_that_look_alike_are_not_blamed(real_data):
    counts = bench.tally(bench.load("chair", real_data), 0, seed=0)
    assert counts["right"] == 60 and counts["alarms"] == 0


@pytest.mark.parametrize(
    ("rows", "seed"), [(8, 7), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(12, 0), (12, 3), (16, 4)])]
)
def test_a_few_unregistered_pairs_get_a_note_and_no_mismatch(rows, seed):
    photos, depths = zip(*made_pairs.made(made_pairs.unregistered_depth, rows, seed), strict=True)
    report = check({"a": photos, "b": depths})
    assert report.ok
    reasons = ["so few pairs"]
    if cv2.__version__.startswith("4."):  # It makes slightly other sets, some of which are plainly unregistered.
        reasons.append("are not registered")
    [note] = [note for note in report.notes if "not tested for mismatches" in note]
    assert any(reason in note for reason in reasons)


def test_the_faintest_of_a_few_right_pairs_is_not_blamed():
    photos, masks = zip(*made_pairs.made(made_pairs.cut_outs, 12, seed=1), strict=True)
    report = check({"a": photos, "b": masks})
    assert report.ok and any("Too little shows in 1 pair" in note for note in report.notes)


@pytest.mark.slow
def test_a_size_that_a_swap_or_a_turn_explains_is_no_second_problem():
    photos, masks = made(made_pairs.cut_outs, 24)
    other = next(row for row in range(24) if masks[row].shape != masks[0].shape)
    masks[0], masks[other] = masks[other], masks[0]
    masks[12] = np.rot90(masks[12])
    masks[20] = np.fliplr(masks[20])[::2]
    problems = check({"a": photos, "b": masks}).problems
    assert problems.query("kind == 'mismatch'")["row"].tolist() == [0, other, 12, 20]
    assert problems.query("kind == 'size'")["row"].tolist() == [20]


@pytest.mark.slow
def test_rising_noise_on_one_clean_photo_is_no_run_of_wrong_rows():
    rng = np.random.default_rng(0)
    photos = [made_pairs.photo_crop(rng) for _ in range(4)]
    pairs = [(made_pairs.with_grain(rng, photo, level), photo) for photo in photos for level in (5, 15, 25, 35, 50)]
    noisy, clean = zip(*pairs, strict=True)
    assert check({"a": noisy, "b": clean}).ok


def test_a_photo_may_be_the_target_of_several_inputs_but_an_input_may_not_have_two():
    _, photos = made(made_pairs.noisy_and_clean, 2)
    dark = [photos[0] // 4, photos[0] // 8, photos[1] // 8, photos[1] // 8]
    problems = check({"Low": dark, "High": [photos[0], photos[0], photos[1], photos[1] | 1]}).problems
    assert problems[["row", "column", "kind"]].values.tolist() == [[3, "High", "conflict"]]


def test_a_depth_map_of_nothing_but_nan_is_blank():
    photos, depths = made(made_pairs.depth_with_nan, 10)
    depths[3] = np.full_like(depths[3], np.nan)
    assert check({"a": photos, "b": depths}).problems[["row", "kind"]].values.tolist() == [[3, "blank"]]
