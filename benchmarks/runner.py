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

from .workloads import Job, check_batch

LOOP, FIT = "plain loop", "fit"


@dataclass(frozen=True)
class Contestant:
    name: str
    loader: str  # "module.function" in `loaders`: takes a Job, and returns what gives an epoch when iterated
    rows: int  # enough for an epoch of a second or more
    packer: str | None = None  # a function in that module: takes a Job, and packs its pairs where `stored_at` says
    way: str = LOOP
    dtype: str | None = None  # in place of the job's
    import_root: Path | None = None  # the folder whose `seqloader` it runs, in place of the installed one


def host(first: Contestant, line: Connection) -> None:
    """Imports the contestant's libraries once, and forks for each job."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if first.import_root is not None:
        sys.path.insert(0, str(first.import_root))
        found = Path(importlib.import_module("seqloader").__path__[0])
        if found.parent != first.import_root:
            raise ImportError(f"{first.name} should run the seqloader in {first.import_root}, but got {found}.")
    try:
        module = importlib.import_module(f"benchmarks.loaders.{first.loader.split('.')[0]}")
    except ImportError as error:
        while line.recv():
            line.send(f"not installed ({error})")
    gc.freeze()  # Or collections in a fork would copy these pages, and count as its memory.
    while True:
        contestant, job = line.recv()
        # A member of an archive has no size of its own on disk.
        files = [path for path in (*job.workload.inputs, *job.workload.targets) if os.path.isfile(path)]
        if contestant.packer:  # In a fork of its own, so that it leaves no memory behind.
            if failure := _in_fork(getattr(module, contestant.packer), job):
                line.send(failure)
                continue
            files = [path for path in job.stored_at(contestant.packer).rglob("*") if path.is_file()]
        line.send(sum(map(os.path.getsize, files)) / len(job.workload.inputs))
        line.send(_in_fork(_serve, getattr(module, contestant.loader.split(".")[1]), contestant.way, job, line))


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


def _serve(make_loader: Callable[[Job], Iterable[Any]], way: str, job: Job, line: Connection) -> None:
    line.recv()
    start = time.perf_counter()
    loader = make_loader(job)
    batches = iter(loader)
    first_batch = next(batches)
    seconds = time.perf_counter() - start
    np.savez(job.scratch / "first_batch.npz", *map(np.asarray, first_batch))
    del first_batch
    line.send(seconds)
    if way == LOOP:
        time_epoch = _loop_timer(loader)
    else:
        time_epoch = _fit_timer(loader)
    line.recv()
    for _ in batches:  # The rest of the dropped epoch.
        pass
    if way != LOOP:
        time_epoch()
    line.send(None)
    line.recv()
    check_batch(job, *np.load(job.scratch / "first_batch.npz").values())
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
