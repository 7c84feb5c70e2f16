"""Running work on all cores, and keeping threads, locks and open files out of forks and pickles."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")

_QUEUED_ON_FOREIGN_EXECUTOR = 1024


def usable_cores() -> int:
    """The cores that this process may use, which in a container can be far fewer than the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, -(-int(quota) // int(period)))
    return cores


class PerProcess(Generic[T]):
    """A value made on first use, and made anew after a fork, a pickle or a copy."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_process: dict[int, T] = {}

    def get(self) -> T:
        try:
            return self._by_process[os.getpid()]
        except KeyError:
            return self._by_process.setdefault(os.getpid(), self._make())

    def take(self) -> T | None:
        """Forget the value, and return it if this process had made one."""
        return self._by_process.pop(os.getpid(), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make,)


def progress_bar(description: str, total: int | None, unit: str, show: bool = True) -> tqdm:
    """A bar on stderr that appears only once the work has taken a second."""
    pause = 0.1 if sys.stderr and sys.stderr.isatty() else 1  # A log keeps every redraw.
    return tqdm(
        desc=description, total=total, unit=f" {unit}", delay=1, mininterval=pause, leave=False, disable=not show
    )


def map_in_order(
    function: Callable[[T], R],
    items: Iterable[T],
    executor: Executor | None = None,
    threads: int | None = None,
) -> Generator[R, None, None]:
    """Like `executor.map`, with a bounded queue. Without an executor it runs on a thread for each core.

    When it ends early, on an error or by being closed, its own threads have stopped by the time it returns.
    """
    with ExitStack() as cleanup:
        most_queued = _QUEUED_ON_FOREIGN_EXECUTOR
        if executor is None:
            threads = threads or usable_cores()
            executor = cleanup.enter_context(ThreadPoolExecutor(threads, "seqloader"))
            most_queued = 2 * threads
        queued: deque[Future[R]] = deque()
        cleanup.callback(lambda: [future.cancel() for future in queued])
        for item in items:
            queued.append(executor.submit(function, item))
            if len(queued) >= most_queued:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
