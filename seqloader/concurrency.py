"""Running work on all cores, and keeping threads, locks and open files out of forks and pickles."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")

_QUEUED_ON_FOREIGN_EXECUTOR = 1024


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and any cgroup v1 or v2 quota."""
    import joblib  # Not at the top, because it takes a tenth of a second.

    return int(joblib.cpu_count())


class PerProcess(Generic[T]):
    """A value made on first use, and made anew after a fork, a pickle or a copy. A pickle holds `make`."""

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


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor is a thread that never ends.


def progress_bar(description: str, total: int | None, unit: str, show: bool = True) -> tqdm:
    """A bar on stderr that appears only once the work has taken a second. `unit` is a step, in the plural."""
    pause = 1.0  # A log keeps every redraw.
    if sys.stderr is not None and sys.stderr.isatty():
        pause = 0.1
    return _Bar(
        miniters=1,
        desc=description,
        total=total,
        unit=f" {unit}",
        delay=1,
        mininterval=pause,
        leave=False,
        disable=not show,
    )


def map_in_order(
    function: Callable[[T], R],
    items: Iterable[T],
    executor: Executor | None = None,
    threads: int | None = None,
) -> Generator[R, None, None]:
    """Like `executor.map`, with a bounded queue. Without an executor it starts `threads`, by default one for each core.

    When it ends early, on an error or by being closed, its own threads have stopped by the time it returns.
    """
    with ExitStack() as cleanup:
        most_queued = _QUEUED_ON_FOREIGN_EXECUTOR
        if executor is None:
            threads = threads or usable_cores()
            executor = cleanup.enter_context(ThreadPoolExecutor(threads, "seqloader"))
            most_queued = 2 * threads
        queued: deque[Future[R]] = deque()
        try:
            for item in items:
                queued.append(executor.submit(function, item))
                if len(queued) >= most_queued:
                    yield queued.popleft().result()
            while queued:
                yield queued.popleft().result()
        finally:
            for future in queued:
                future.cancel()
