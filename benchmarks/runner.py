"""The process in which one contestant runs."""

from __future__ import annotations

import gc
import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from .recipe import check_crops
from .workloads import BATCH_SIZE, Job, check_batch, without_repeats

LOOP, FIT = "plain loop", "fit"
REPOSITORY = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Contestant:
    name: str
    loader: str  # "module.function" in `loaders`: takes a Job, and returns what gives an epoch when iterated
    rows: int  # in an epoch
    packer: str | None = None  # a function in that module: takes a Job, and packs its pairs where `stored_at` says
    way: str = LOOP
    dtype: str | None = None  # in place of the job's
    import_root: Path | None = None  # the folder whose `seqloader` it runs, in place of the installed one
    rows_to_cache: int = 0  # if it has a cache, its first epoch is timed apart, on so many pairs that are all new
    prepare: Callable[[], object] | None = None  # runs in its process, before the loader is made

    @property
    def library(self) -> str:
        return self.loader.split(".")[0]


def import_seqloader_from(root: Path) -> None:
    sys.path.insert(0, str(root))
    found = Path(importlib.import_module("seqloader").__path__[0])
    if found.parent != root:
        raise ImportError(f"The seqloader in {root} should run, but {found} was imported.")


def host(library: str, import_root: Path | None, line: Connection) -> None:
    """Imports a module of `loaders` once, and forks for each job."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if import_root is not None:
        import_seqloader_from(import_root)
    try:
        module = importlib.import_module(f"benchmarks.loaders.{library}")
    except ImportError as error:
        line.send(None)
        while line.recv():
            line.send(f"not installed ({error})")
    gc.freeze()  # Or collections in a fork would copy these pages, and count as its memory.
    line.send(None)
    while True:
        contestant, job = line.recv()
        files = list(job.workload.inputs)
        if not job.recipe:
            files += job.workload.targets
        # A member of an archive has no size of its own on disk.
        files = [path for path in files if os.path.isfile(path)]
        if contestant.packer:  # In a fork of its own, so that it leaves no memory behind.
            if failure := _in_fork(getattr(module, contestant.packer), job):
                line.send(failure)
                continue
            files = [path for path in job.stored_at(contestant.packer).rglob("*") if path.is_file()]
        line.send(sum(map(os.path.getsize, files)) / len(job.workload.inputs))
        line.send(_in_fork(_serve, getattr(module, contestant.loader.split(".")[1]), contestant, job, line))


def _in_fork(function: Callable[..., object], *arguments: object) -> str:
    """Why the function failed, or nothing."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            function(*arguments)
        except Exception as error:
            os.write(writer, f"{type(error).__name__}: {error}"[:500].encode())
        finally:
            os._exit(0)
    status = os.waitpid(child, 0)[1]
    os.write(writer, b" ")
    failure = os.read(reader, 4096).decode(errors="replace").strip()
    os.close(reader)
    os.close(writer)
    if status and not failure:
        return f"crashed with status {status}"
    return failure


def _first_epoch(make_loader: Callable[[Job], Iterable[Any]], job: Job) -> tuple[Any, Any, tuple[float, float]]:
    """The loader, its last batch, and its seconds to the first batch and pairs a second, both from making it."""
    start = time.perf_counter()
    loader = make_loader(job)
    times = []
    for batch in loader:  # noqa: B007  (The last is returned.)
        times.append(time.perf_counter() - start)
    if len(times) * BATCH_SIZE != job.rows:
        raise ValueError(f"An epoch of {job.rows} rows had {len(times)} batches.")
    return loader, batch, (times[0], job.rows / times[-1])


def _serve(make_loader: Callable[[Job], Iterable[Any]], contestant: Contestant, job: Job, line: Connection) -> None:
    line.recv()
    if contestant.prepare:
        contestant.prepare()
    filling_the_cache = None
    if contestant.rows_to_cache:
        filling_the_cache = _first_epoch(make_loader, without_repeats(job, contestant.rows_to_cache))[2]
        gc.collect()
    loader, batch, start_up = _first_epoch(make_loader, job)
    line.send(filling_the_cache or start_up)
    line.recv()
    check = check_batch
    if job.recipe:
        check = check_crops
    check(job, *map(np.asarray, batch))
    del batch
    if contestant.way == LOOP:
        time_epoch = _loop_timer(loader)
    else:
        time_epoch = _fit_timer(loader)
        time_epoch()  # It traces the step.
    line.send(None)
    while line.recv() == "epoch":
        line.send(job.rows / time_epoch())
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)  # Without destructors, some of which hang in a fork.


def _loop_timer(loader: Iterable[Any]) -> Callable[[], float]:
    def time_epoch() -> float:
        start = end = time.perf_counter()
        getattr(loader, "on_epoch_end", lambda: None)()
        for _ in loader:
            end = time.perf_counter()  # Not after the loop: freeing a tf.data iterator can wait for seconds.
        return end - start

    return time_epoch


def _fit_timer(loader: Iterable[Any]) -> Callable[[], float]:
    import keras

    class Toucher(keras.Model):
        def call(self, inputs: Any) -> Any:
            return inputs

        def train_step(self, batch: Any) -> dict[str, Any]:
            return {"touched": sum(keras.ops.cast(array[0, 0, 0, 0], "float32") for array in batch)}

    model, times = Toucher(), []
    model.compile(jit_compile=False)
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: times.append(time.perf_counter()),
        on_epoch_end=lambda *_: times.append(time.perf_counter()),
    )

    def time_epoch() -> float:
        is_sequence = isinstance(loader, keras.utils.Sequence)
        model.fit(loader, shuffle=is_sequence, verbose=0, callbacks=[clock])
        return times[-1] - times[-2]

    return time_epoch
