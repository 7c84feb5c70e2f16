"""How many altered copies `check_manifest` finds, how many other pictures it blames, and what `clean()` drops.

SEQLOADER_TEST_DATA=/path/to/data python -m benchmarks.copies [SET ...]
"""

import argparse
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import seqloader as sl

from .copy_sets import ALTERATIONS, SETS, opened, sound_sets

PART = ["Class", "Name"]


def seeded_splits(df, folder, count, seed):
    """Two splits with no part in common, and `count` copies of each alteration at the end of the second."""
    if "Name" not in df:
        df = df.assign(Class="all", Name=[f"picture {row}" for row in range(len(df))])
    with warnings.catch_warnings(action="ignore", category=sl.SeqloaderWarning):  # of classes with few parts
        train, val = sl.split_manifest(df, (0.6, 0.4), group=PART, seed=seed)
    random = np.random.default_rng(seed)
    originals = np.resize(random.permutation(len(train)), count * len(ALTERATIONS))
    copies = train.iloc[originals].assign(Name=[f"copy {row}" for row in range(len(originals))])
    paths = [str(folder / f"copy{row}.png") for row in range(len(copies))]
    for row, original in enumerate(copies["Picture"]):
        ALTERATIONS[row // count](opened(original), random).save(paths[row], compress_level=1)
    return train, pd.concat([val, copies.assign(Picture=paths)]), len(val)


def rate(hits):
    return f"{np.mean(hits):.1%} ({np.sum(hits)}/{np.size(hits)})"


def measure_copies(name, data, count, seeds):
    found, blamed, seconds, rows = [], [], 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        df = SETS[name](data, Path(scratch))
        for seed in seeds:
            train, val, untouched = seeded_splits(df, Path(scratch), count, seed)
            start = time.process_time()
            problems = sl.check_manifest([train, val], columns="Picture", group=PART, progress=False).problems
            seconds += time.process_time() - start
            rows += len(train) + len(val)
            leaks = np.isin(np.arange(len(val)), problems.loc[problems["kind"] == "leak", "row"].tolist())
            blamed += leaks[:untouched].tolist()
            found.append(leaks[untouched:].reshape(len(ALTERATIONS), count))
    found = np.hstack(found)
    shares = [f"{hits.mean():.0%}" for hits in found]
    return [name, *shares, rate(found), rate(blamed), f"{1000 * seconds / rows:.0f}"]


def measure_cleaning(name, df):
    report = sl.check_manifest(df, progress=False)
    kinds = ", ".join(f"{count} {kind}" for kind, count in report.to_dict()["counts"].items())
    return [name, rate(np.arange(len(df)) >= len(report.clean())), kinds or "none"]


def print_table(header, rows):
    print("|", " | ".join(header), "|\n|" + "---|" * len(header))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"some of {list(SETS)}, or 'sound' for what clean() drops")
    parser.add_argument("--copies", type=int, default=15, help="of each alteration, for each seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    data = Path(os.environ["SEQLOADER_TEST_DATA"])
    names = arguments.sets or [*SETS, "sound"]
    if seeded := [name for name in names if name != "sound"]:
        header = ["set", *(alter.__name__ for alter in ALTERATIONS), "found", "false alarms", "CPU ms a row"]
        print_table(header, (measure_copies(name, data, arguments.copies, arguments.seeds) for name in seeded))
    if "sound" in names:
        print_table(["set", "dropped", "problems"], (measure_cleaning(*named) for named in sound_sets(data).items()))


if __name__ == "__main__":
    main()
