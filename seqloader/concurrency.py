"""Running work on all cores, and keeping threads, locks and open files out of forks and pickles."""

from __future__ import annotations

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
    """A value made on first use, and made anew after a fork, a pickle or a copy.

    Args:
        make: Makes the value. It must pickle if this object is to.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_process: dict[int, T] = {}

    def get(self) -> T:
        """This process's value."""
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
    """A bar on stderr that appears only once the work has taken a second.

    Args:
        description: The text before the bar.
        total: How many steps there are, if that is known.
        unit: What a step is, in the plural.
        show: False hides the bar.
    """
    pause = 1.0  # A log keeps every redraw.
    if sys.stderr is not None and sys.stderr.isatty():
        pause = 0.1
    return tqdm(
        desc=description, total=total, unit=f" {unit}", delay=1, mininterval=pause, leave=False, disable=not show
    )


def _cancel(futures: Iterable[Future[R]]) -> None:
    for future in futures:
        future.cancel()


def map_in_order(
    function: Callable[[T], R],
    items: Iterable[T],
    executor: Executor | None = None,
    threads: int | None = None,
) -> Generator[R, None, None]:
    """Like `executor.map`, with a bounded queue. Without an executor it runs on a thread for each core.

    When it ends early, on an error or by being closed, its own threads have stopped by the time it returns.

    Args:
        function: Called with each item.
        items: Consumed only as fast as the results are.
        executor: Runs the calls, in place of our own threads.
        threads: How many threads to start when there is no executor.
    """
    with ExitStack() as cleanup:
        most_queued = _QUEUED_ON_FOREIGN_EXECUTOR
        if executor is None:
            if not threads:
                threads = usable_cores()
            executor = cleanup.enter_context(ThreadPoolExecutor(threads, "seqloader"))
            most_queued = 2 * threads
        queued: deque[Future[R]] = deque()
        cleanup.callback(_cancel, queued)
        for item in items:
            queued.append(executor.submit(function, item))
            if len(queued) >= most_queued:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
