"""What 16 patches from each of some 12-megapixel pairs cost, against decoding each pair once."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import seqloader as sl

from .harness import machine, print_table

_SIZE = 3000, 4000
_PER_IMAGE = 16


def write_pair(folder: Path) -> dict[str, str]:
    """A JPEG with the smooth areas and the grain of a photo, and a PNG mask."""
    rng = np.random.default_rng(0)
    smooth = cv2.resize(rng.integers(0, 240, (60, 80, 3), dtype=np.uint8), _SIZE[::-1], interpolation=cv2.INTER_LINEAR)
    paths = {"Photo": str(folder / "photo.jpg"), "Mask": str(folder / "mask.png")}
    cv2.imwrite(paths["Photo"], smooth + rng.integers(0, 12, smooth.shape, dtype=np.uint8))
    cv2.imwrite(paths["Mask"], smooth[..., 0] // 64)
    return paths


def sequence(pair: dict[str, str], rows: int, patches: bool) -> sl.DataSequence:
    df = pd.DataFrame([pair] * rows)
    fields = {"inputs": sl.Image("Photo"), "targets": sl.Mask("Mask")}
    if patches:
        return sl.DataSequence(df, 16, patches=sl.Patches(256, per_image=_PER_IMAGE), **fields)
    return sl.DataSequence(df, 1, transform=sl.RandomCrop(1), **fields)  # It decodes, and keeps next to nothing.


def epoch_seconds(loader: sl.DataSequence) -> tuple[float, float]:
    """On the clock, and of CPU."""
    loader.on_epoch_end()
    start, cpu_start = time.perf_counter(), time.process_time()
    for _ in loader:
        pass
    return time.perf_counter() - start, time.process_time() - cpu_start


def peak_megabytes(loader: sl.DataSequence) -> float:
    tracemalloc.start()
    epoch_seconds(loader)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        pair = write_pair(Path(folder))
        once, patches = sequence(pair, 16, patches=False), sequence(pair, 16, patches=True)
        ratios = [np.divide(epoch_seconds(patches), epoch_seconds(once)) for _ in range(arguments.rounds)]
        clock, cpu = (f"{statistics.median(column):.2f}×" for column in zip(*ratios, strict=True))
        print_table(("against decoding each pair once", "on the clock", "CPU"), [("16 pairs", clock, cpu)])
        peaks = [(rows, f"{peak_megabytes(sequence(pair, rows, patches=True)):,.0f}") for rows in (16, 64)]
        print_table(("pairs of 48 MB", "peak MB"), peaks)


if __name__ == "__main__":
    main()
