"""Timing contestants against each other.

Each runs in a process of its own, so that none inherits another's threads, heap or imports. They take turns,
epoch by epoch; the first epoch is reported apart, and the median of the others counts.
"""

from __future__ import annotations

import multiprocessing
import platform
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from .runner import Contestant, host
from .workloads import BATCH_SIZE, CORES, Job, reference_pixels


@dataclass(frozen=True)
class Result:
    pairs_per_second: float
    peak_megabytes: float  # above the process with its libraries imported, with all of its children
    first_batch_seconds: float  # from making the loader, with packed data ready on disk
    first_epoch_pairs_per_second: float  # from the same moment
    bytes_per_pair: float


class Arena:
    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._hosts: dict[tuple[str, Path | None, int], tuple[Any, Connection]] = {}
        self._seats: dict[str, tuple[Any, Connection]] = {}  # the host of each contestant in the present race

    def __enter__(self) -> Arena:
        return self

    def __exit__(self, *exception: object) -> None:
        for process, _ in self._hosts.values():
            for member in _family(process.pid):
                with suppress(psutil.NoSuchProcess):
                    member.kill()

    def race(self, contestants: list[Contestant], job: Job) -> dict[str, Result | str]:
        """A result for each contestant, or why there is none."""
        self._seat(contestants)
        if not job.recipe:
            reference_pixels(job)
        outcomes = {contestant.name: self._warm_up(contestant, job) for contestant in contestants}
        rates: dict[str, list[float]] = {name: [] for name, outcome in outcomes.items() if isinstance(outcome, Result)}
        for _ in range(self._rounds):
            for name in rates:
                rates[name].append(self._ask(name, "epoch"))
        for name, outcome in outcomes.items():
            if isinstance(outcome, Result):
                self._ask(name, "stop")
                outcomes[name] = replace(outcome, pairs_per_second=statistics.median(rates[name]))
        return outcomes

    def take_turns(self, entries: list[tuple[Contestant, Job]], rounds: int | None = None) -> dict[str, list[float]]:
        """Each contestant's pairs a second in every round, on its own job. Who goes first alternates."""
        self._seat([contestant for contestant, _ in entries])
        rates: dict[str, list[float]] = {}
        for contestant, job in entries:
            outcome = self._warm_up(contestant, job)
            if isinstance(outcome, str):
                raise RuntimeError(f"{contestant.name} failed: {outcome}")
            rates[contestant.name] = []
        order = list(rates)
        for _ in range(rounds or self._rounds):
            for name in order:
                rates[name].append(self._ask(name, "epoch"))
            order.reverse()
        for name in order:
            self._ask(name, "stop")
        return rates

    def _ask(self, name: str, request: object) -> Any:
        line = self._seats[name][1]
        line.send(request)
        return line.recv()

    def _seat(self, contestants: list[Contestant]) -> None:
        """Gives each a host that has imported its library. Those that are missing start side by side."""
        taken: Counter[tuple[str, Path | None]] = Counter()
        starting = []
        for contestant in contestants:
            imports = contestant.library, contestant.import_root
            taken[imports] += 1
            key = (*imports, taken[imports])
            if key not in self._hosts:
                line, their_line = multiprocessing.Pipe()
                process = multiprocessing.get_context("spawn").Process(target=host, args=(*imports, their_line))
                process.start()
                their_line.close()
                self._hosts[key] = process, line
                starting.append(line)
            self._seats[contestant.name] = self._hosts[key]
        for line in starting:
            line.recv()

    def _warm_up(self, contestant: Contestant, job: Job) -> Result | str:
        process, line = self._seats[contestant.name]
        job = replace(job, rows=contestant.rows // BATCH_SIZE * BATCH_SIZE, dtype=contestant.dtype or job.dtype)
        if isinstance(bytes_per_pair := self._ask(contestant.name, (contestant, job)), str):
            return bytes_per_pair
        peak = baseline = megabytes(process.pid)
        line.send("first epoch")
        while not line.poll(0.25):  # Seldom, and only in the first epoch, because looking costs time.
            peak = max(peak, megabytes(process.pid))
        if isinstance(start_up := line.recv(), str):
            return start_up
        peak = max(peak, megabytes(process.pid))
        if failure := self._ask(contestant.name, "check"):
            return failure
        return Result(0, peak - baseline, *start_up, bytes_per_pair)


def _family(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [*process.children(recursive=True), process]


def megabytes(pid: int) -> float:
    """The memory of a process and its children, with shared pages counted once and the page cache left out."""
    kilobytes = 0
    for member in _family(pid):
        with suppress(OSError):
            figures = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", Path(f"/proc/{member.pid}/smaps_rollup").read_text())
            kilobytes += sum(map(int, figures))
    return kilobytes * 1024 / 1e6


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = platform.machine()
    if model:
        processor = model[1]
    return f"{CORES} cores of {processor}, Python {platform.python_version()}"


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """In Markdown, ready for the docs."""
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    print("", *("| " + " | ".join(map(str, line)) + " |" for line in lines), "", sep="\n", flush=True)


def print_results(
    title: str, results: dict[str, Result | str], ceiling: float, more_columns: dict[str, Callable[[Result], str]]
) -> None:
    columns: dict[str, Callable[[Result], str]] = {
        "pairs/s": lambda result: f"{result.pairs_per_second:,.0f}",
        "of ceiling": lambda result: f"{result.pairs_per_second / ceiling:.0%}",
        "peak MB": lambda result: f"{result.peak_megabytes:,.0f}",
        "KB a pair on disk": lambda result: f"{result.bytes_per_pair / 1000:,.1f}",
        **more_columns,
    }
    rows = []
    for name, result in results.items():
        if isinstance(result, str):
            rows.append([name, result])
        else:
            rows.append([name, *(cell(result) for cell in columns.values())])
    print(f"### {title}")
    print_table(("loader", *columns), rows)
