"""Pictures in zip and tar files against the same loose files, in turns. A ratio above 1 favours the archive."""

from __future__ import annotations

import argparse
import itertools
import statistics
import tarfile
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

from .harness import Arena, machine, print_table
from .runner import FIT, LOOP, Contestant
from .workloads import Job, Workload, find_workloads

_SIZE = 256
_ROWS_IN_A_TURN = 2560  # A loader that has waited starts with fresh memory, which would be much of a short turn.
_LOOSE = "loose files"


def archived(workload: Workload, scratch: Path) -> dict[str, Workload]:
    """The workload with its files in each kind of archive."""
    paths = [*workload.inputs, *workload.targets]
    archives = {"tar": scratch / f"{workload.name}.tar"}
    with tarfile.open(archives["tar"], "w", dereference=True) as tar:
        for path in paths:
            tar.add(path)
    for kind, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
        archives[f"{kind} zip"] = scratch / f"{workload.name}-{kind}.zip"
        with zipfile.ZipFile(archives[f"{kind} zip"], "w", method, strict_timestamps=False) as zipped:
            for path in paths:
                zipped.write(path)
    return {
        kind: replace(
            workload,
            inputs=tuple(f"{archive}{path}" for path in workload.inputs),
            targets=tuple(f"{archive}{path}" for path in workload.targets),
        )
        for kind, archive in archives.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help='run the rows whose title has all of these words, as in "chair fit"')
    parser.add_argument("--rounds", type=int, default=8, help="how many turns each source takes in a row")
    arguments = parser.parse_args()
    print(machine())
    table = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for workload, (name, way) in itertools.product(
            find_workloads(scratch).values(), [("loop", LOOP), ("fit", FIT)]
        ):
            title = f"{workload.name} {name}"
            if not set(arguments.only.split()) <= set(title.split()):
                continue
            sources = {_LOOSE: workload, **archived(workload, scratch)}
            entries = [
                (Contestant(kind, "ours.files", _ROWS_IN_A_TURN, None, way), Job(source, _SIZE, scratch))
                for kind, source in sources.items()
            ]
            with Arena(arguments.rounds) as arena:
                rates = arena.take_turns(entries)
            for kind, own in rates.items():
                ratios = [rate / loose for rate, loose in zip(own, rates[_LOOSE], strict=True)]
                table.append([title, kind, f"{statistics.median(own):,.0f}", f"{statistics.median(ratios):.2f}×"])
    print_table(("row", "source", "pairs/s", "median ratio to loose files"), table)


if __name__ == "__main__":
    main()
