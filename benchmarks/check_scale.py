"""How the time and memory of `check_manifest` grow from 10,000 to 100,000 pairs, and what it still finds.

Every pair is a generated 96×96 JPEG of its own with a mask. A fifth of them are the second split.
"""

from __future__ import annotations

import argparse
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import seqloader as sl

from .harness import machine, print_table

_SIDE = 96
_FAULTS = 20  # of each of the two kinds
_WARM_UP_PAIRS = 50
_HEADER = (
    "pairs",
    "CPU ms a pair",
    "wall s",
    "peak MB",
    "wrong pairs found",
    "partner named",
    "copies found",
    "false alarms",
)


def _clouds(rng: np.random.Generator, cells: int, channels: int = 1) -> np.ndarray:
    coarse = rng.standard_normal((cells, cells, channels), np.float32)
    return cv2.resize(coarse, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC).reshape(_SIDE, _SIDE, channels)


def _write_pair(folder: Path, number: int) -> None:
    """Textured blobs of two classes on a textured ground, unevenly lit and grainy."""
    rng = np.random.default_rng(number)
    mask = np.zeros((_SIDE, _SIDE), np.uint8)
    for id_ in (1, 2):
        heights = _clouds(rng, 5)[..., 0]
        mask[heights > np.quantile(heights, rng.uniform(0.75, 0.9))] = id_
    colors = np.array([(90, 120, 100), (170, 150, 120), (60, 70, 170)]) + rng.normal(0, 20, (3, 3))
    photo = colors[mask] + 16 * _clouds(rng, 4, 3) + 12 * _clouds(rng, 12) + 6 * _clouds(rng, 40)
    photo = cv2.GaussianBlur(photo, (0, 0), 0.7) + rng.normal(0, 3, photo.shape)
    cv2.imwrite(str(folder / f"{number}.jpg"), photo.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 90])
    cv2.imwrite(str(folder / f"{number}.png"), mask)


def _altered_copy(folder: Path, number: int) -> list[str]:
    """The pair cropped by 3% a side and enlarged, with the photo brighter and compressed harder."""
    paths = [str(folder / f"copy of {number}{suffix}") for suffix in (".jpg", ".png")]
    inner, size = np.s_[3:-3, 3:-3], (120, 120)
    photo = cv2.resize(cv2.imread(str(folder / f"{number}.jpg"))[inner], size)
    cv2.imwrite(paths[0], cv2.convertScaleAbs(photo, alpha=1.1), [cv2.IMWRITE_JPEG_QUALITY, 70])
    mask = cv2.imread(str(folder / f"{number}.png"), cv2.IMREAD_GRAYSCALE)[inner]
    cv2.imwrite(paths[1], cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT))
    return paths


def _figures(folder: Path, pairs: int) -> list[str]:
    cells = [[str(folder / f"{number}{suffix}") for suffix in (".jpg", ".png")] for number in range(pairs)]
    df = pd.DataFrame(cells, columns=["Photo", "Mask"])
    sl.check_manifest(df[:_WARM_UP_PAIRS], progress=False)  # Imports and compiling are no cost of a pair.

    rng, cut = np.random.default_rng(0), pairs * 4 // 5
    wrong, originals = rng.choice(cut, (2, _FAULTS), replace=False)
    partners = wrong.reshape(-1, 2)[:, ::-1].ravel()
    df.loc[wrong, "Mask"] = df["Mask"][partners].to_numpy()
    copies = cut + rng.choice(pairs - cut, _FAULTS, replace=False)
    df.loc[copies] = [_altered_copy(folder, number) for number in originals]

    start, cpu_start = time.perf_counter(), time.process_time()
    problems = sl.check_manifest({"train": df[:cut], "val": df[cut:]}, progress=False).problems
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start

    problems["row"] += cut * (problems["split"] == "val")
    mismatches = problems[problems["kind"] == "mismatch"].groupby("row")["message"].sum()
    named = [
        bool(re.search(rf"row {partner} of split 'train'", mismatches.get(row, "")))
        for row, partner in zip(wrong, partners, strict=True)
    ]
    leaks = problems["row"][problems["kind"] == "leak"]
    false_alarms = len(set(problems["row"]) - {*wrong, *copies})
    return [
        f"{pairs:,}",
        f"{1000 * cpu_seconds / pairs:.1f}",
        f"{seconds:,.0f}",
        f"{_peak_bytes() / 1e6:,.0f}",
        f"{np.isin(wrong, mismatches.index).sum()} of {_FAULTS}",
        f"{sum(named)} of {_FAULTS}",
        f"{np.isin(copies, leaks).sum()} of {_FAULTS}",
        f"{false_alarms:,} ({false_alarms / (pairs - 2 * _FAULTS):.2%})",
    ]


def _peak_bytes() -> int:
    """Of the whole process, with Python and the libraries. `ru_maxrss` would start at the parent's."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert peak
    return 1024 * int(peak[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[10_000, 100_000])
    counts = parser.parse_args().pairs
    if min(counts) < 5 * _FAULTS:
        parser.error(f"--pairs must be at least {5 * _FAULTS}, to hold the seeded faults")
    print(machine())
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder, written = Path(scratch), 0
        for pairs in sorted(counts):
            with ThreadPoolExecutor() as threads:
                list(threads.map(lambda number: _write_pair(folder, number), range(written, pairs)))
            written = pairs
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                rows.append(process.submit(_figures, folder, pairs).result())
            print(*rows[-1], sep=" | ", flush=True)
    print_table(_HEADER, rows)


if __name__ == "__main__":
    main()
