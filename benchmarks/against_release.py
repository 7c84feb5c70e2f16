"""The working tree against the last release, in turns. A ratio above 1 means that the tree is faster."""

from __future__ import annotations

import argparse
import io
import statistics
import subprocess
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from .harness import Arena, machine, print_table
from .rates import RENDERS, Entries, Row, chosen_rows, is_chosen, parse_arguments
from .runner import REPOSITORY
from .startup import seconds_to_first_batch

_RELEASE_COMMIT = "5de3a41"
_FRESH_INSTALL = "first augmented batch of a fresh install"


def release_folder(unpacked: Path | None, scratch: Path) -> Path:
    if unpacked is not None:
        return unpacked.resolve()
    command = ["git", "-C", str(REPOSITORY), "archive", _RELEASE_COMMIT, "seqloader"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "unpacked", filter="data")
    return scratch / "unpacked"


def _ratios(rates: list[float], baseline: list[float]) -> list[str]:
    ratios = [new / old for old, new in zip(baseline, rates, strict=True)]
    return [f"{statistics.median(ratios):.2f}×", f"{min(ratios):.2f} to {max(ratios):.2f}"]


def compare(arena: Arena, entries: Entries, row: Row, roots: dict[str, Path]) -> list[list[str]]:
    """The table's lines for one row. Each side packs and reads shards of its own."""
    contestant, job = entries.entry(row)
    sides = [(replace(contestant, name=name, import_root=roots[name]), replace(job, owner=name)) for name in roots]
    if row.source == "cache-first-epoch":
        contestant, job = entries.entry(row._replace(source="files-first-epoch"))
        sides.append((replace(contestant, name="files", import_root=roots["tree"]), job))
    rates = arena.take_turns(sides)
    medians = {name: f"{statistics.median(own):,.0f}" for name, own in rates.items()}
    lines = [[row.title, medians["release"], medians["tree"], *_ratios(rates["tree"], rates["release"])]]
    if "files" in rates:
        title = f"the same, against the tree's first epoch of plain files ({medians['files']})"
        lines.append([title, "", medians["tree"], *_ratios(rates["tree"], rates["files"])])
    return lines


def compare_fresh_installs(entries: Entries, roots: dict[str, Path]) -> list[str]:
    _, job = entries.entry(Row(RENDERS, "files", "augmented"))
    old, new = (seconds_to_first_batch(job, root, job.scratch / f"loops of {name}") for name, root in roots.items())
    return [_FRESH_INSTALL, f"{old:.1f} s", f"{new:.1f} s", f"{old / new:.2f}×", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    meaning = "a folder with the release's `seqloader` in it, which keeps its compiled loops; by default from git"
    parser.add_argument("--release", type=Path, metavar="FOLDER", help=meaning)
    arguments = parse_arguments(parser)
    print(machine())
    table = []
    with tempfile.TemporaryDirectory() as scratch, Arena(arguments.rounds) as arena:
        roots = {"release": release_folder(arguments.release, Path(scratch)), "tree": REPOSITORY}
        entries = Entries(Path(scratch), arguments.seconds)
        for row in chosen_rows(arguments, entries):
            for line in compare(arena, entries, row, roots):
                print(*line, sep="  ", flush=True)
                table.append(line)
        if is_chosen(_FRESH_INSTALL, arguments.only):
            table.append(compare_fresh_installs(entries, roots))
    if not table:
        parser.error("no row's title has those words; --all has more rows to choose from")
    print_table(("row", "release, pairs/s", "tree, pairs/s", "median ratio", "range of ratios"), table)


if __name__ == "__main__":
    main()
