"""How many seeded wrong pairs `check_manifest` finds in sets of every kind, and how many right ones it blames.

SEQLOADER_TEST_DATA=/path/to/data python -m benchmarks.wrong_pairs
"""

import argparse
import os
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

import seqloader as sl

from . import made_pairs

# Each fault, and words of the message that names it.
FAULTS = {
    "swap": "row",
    "copy": "row",
    "run": "off by one",
    "flip": "fits when",
    "shift": "is shifted",
    "invert": "inverted",
}
TURNS = [np.fliplr, np.flipud, lambda pixels: np.rot90(pixels, 2), np.rot90]
RUN_LENGTH = 5
MADE_ROWS = 150
MADE = [
    "noisy_and_clean",
    "small_and_large",
    "depth_in_16_bits",
    "depth_with_nan",
    "cut_outs",
    "sketches",
    "roofs",
    "tiny_defects",
    "unregistered_depth",
    "unpaired",
]
# The folder of each real set, and the patterns of its inputs and targets.
REAL = {
    "ultrasound": ("ultrasound", "*/images/*.png", "*/masks/*.png"),
    "blood_cells": ("blood_cells", "*.bmp", "*.png"),
    "chair": ("chair", "JPEGImages/*.jpg", "Annotations/*.png"),
    "cad_parts": ("cad_parts", "*/model/*/*.png", "*/wireframe/*/*.png"),
}


def load(name, data=None):
    """The pairs of a set. A target is an array, or a Pillow image if it has a palette."""
    if name in MADE:
        return made_pairs.made(getattr(made_pairs, name), MADE_ROWS)
    folder, *patterns = REAL[name]
    inputs, targets = (sorted(Path(data, folder).glob(pattern)) for pattern in patterns)
    return [(str(first), _opened(second)) for first, second in zip(inputs, targets, strict=True)]


def _opened(path):
    with Image.open(path) as picture:
        if picture.mode == "P":
            return picture.copy()
        return np.asarray(picture)


def altered(target, change):
    pixels = np.ascontiguousarray(change(np.asarray(target)))
    if isinstance(target, np.ndarray):
        return pixels
    picture = Image.fromarray(pixels)
    picture.putpalette(target.getpalette())
    return picture


def fitted(pixels, like):
    """At the size of `like`, so that the size alone gives no fault away."""
    return cv2.resize(np.ascontiguousarray(pixels), np.shape(like)[1::-1], interpolation=cv2.INTER_NEAREST)


def shifted(pixels, direction):
    """Moved by 2% of the width, rounded up, with the border repeated."""
    step = int(np.ceil(0.02 * pixels.shape[1]))
    right, down = [(step, 0), (-step, 0), (0, step), (0, -step)][direction]
    matrix = np.float32([[1, 0, right], [0, 1, down]])
    return cv2.warpAffine(pixels, matrix, pixels.shape[1::-1], flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def inverted(pixels):
    return np.nanmax(pixels) - pixels


def seeded(targets, share, seed, faults=tuple(FAULTS)):
    """The targets with about `share` of them wrong, and for each wrong row its fault and whose target it has."""
    rng = np.random.default_rng(seed)
    result, wrong = list(targets), {}
    rows_of_fault = Counter({str(fault): 0 for fault in rng.permutation(faults)})
    for row in rng.permutation(len(targets)).tolist():
        if len(wrong) >= share * len(targets):
            break
        fault = min(rows_of_fault, key=rows_of_fault.get)
        other, choice = int(rng.integers(len(targets))), int(rng.integers(4))
        sources = {row: row}
        if fault == "swap":
            sources = {row: other, other: row}
        elif fault == "copy":
            sources = {row: other}
        elif fault == "run":
            sources = {member: member + 1 for member in range(row, row + RUN_LENGTH)}
        if other == row or max(sources.values()) >= len(targets) or wrong.keys() & sources:
            continue
        for member, source in sources.items():
            result[member] = _with_fault(targets[source], targets[member], fault, choice)
            wrong[member] = fault, source
        rows_of_fault[fault] += len(sources)
    return result, wrong


def _with_fault(source, original, fault, choice):
    changes = {"flip": TURNS[choice], "shift": lambda pixels: shifted(pixels, choice), "invert": inverted}
    change = changes.get(fault, np.asarray)
    return altered(source, lambda pixels: fitted(change(pixels), original))


def manifest(inputs, targets):
    return pd.DataFrame({"a": pd.Series(inputs, dtype=object), "b": pd.Series(targets, dtype=object)})


def tally(pairs, share, seed, faults=tuple(FAULTS)):
    """Counts of rows: `faulty`, `found`, `named` rightly, `right`, false `alarms`, and the first two by fault."""
    inputs, originals = zip(*pairs, strict=True)
    targets, wrong = seeded(originals, share, seed, faults)
    start = time.process_time()
    problems = sl.check_manifest(manifest(inputs, targets), columns=["a", "b"], progress=False).problems
    counts = Counter(rows=len(pairs), seconds=time.process_time() - start)
    mismatches = problems[problems["kind"] == "mismatch"]
    messages = dict(zip(mismatches["row"], mismatches["message"], strict=True))
    for row, target in enumerate(targets):
        if row not in wrong:
            counts.update(right=1, alarms=int(row in messages))
        elif not np.array_equal(target, originals[row], equal_nan=True):
            fault, source = wrong[row]
            counts.update(["faulty", f"faulty {fault}"])
            if row in messages:
                counts.update(["found", f"found {fault}"])
                has_partner = source == row or f"row {source} " in messages[row].replace(".", " ").replace(",", " ")
                counts["named"] += FAULTS[fault] in messages[row] and has_partner
    return counts


def rate(counts, part, whole):
    if not counts[whole]:
        return ""
    return f"{counts[part] / counts[whole]:.1%} ({counts[part]}/{counts[whole]})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", help=f"of {', '.join([*REAL, *MADE])}; by default all")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 0.1, 0.3], help="of wrong rows, one a run")
    parser.add_argument("--seed", type=int, default=200, help="of the first run")
    arguments = parser.parse_args()
    names, data = arguments.sets or [*REAL, *MADE], os.environ.get("SEQLOADER_TEST_DATA")
    if not data and REAL.keys() & set(names):
        parser.error("SEQLOADER_TEST_DATA must name the folder that holds the real sets")
    print(f"| set | found | false alarms | named rightly | {' | '.join(FAULTS)} | CPU ms a pair |")
    print("|---" * (len(FAULTS) + 5) + "|")
    for name in names:
        pairs, counts = load(name, data), Counter()
        for seed, share in enumerate(arguments.shares, arguments.seed):
            counts.update(tally(pairs, share, seed))
        cells = [rate(counts, "found", "faulty"), rate(counts, "alarms", "right"), rate(counts, "named", "found")]
        cells += [f"{counts[f'found {fault}']}/{counts[f'faulty {fault}']}" for fault in FAULTS]
        print(f"| `{name}` | {' | '.join(cells)} | {1000 * counts['seconds'] / counts['rows']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
