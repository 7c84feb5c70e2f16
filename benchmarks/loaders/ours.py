"""seqloader."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import pandas as pd

import seqloader as sl
from seqloader import DataSequence, TFRecordSequence

from ..recipe import MEAN, STD, kept_size
from ..workloads import BATCH_SIZE, JITTER, MARGIN, MOST_DEGREES, Job


def manifest(job: Job) -> pd.DataFrame:
    if job.recipe:
        return pd.DataFrame({"Input": job.workload.inputs, "Number": range(len(job.workload.inputs))})
    return pd.DataFrame({"Input": job.workload.inputs, "Target": job.workload.targets})


def fields(job: Job, resize: str = "auto") -> dict[str, Any]:
    if job.recipe:
        return {"inputs": sl.Image("Input", mean=MEAN, std=STD, resize=resize), "targets": sl.Label("Number")}
    if job.workload.masks:
        target = sl.Mask("Target", dtype="uint8", ignore_id=0)
    else:
        target = sl.Image("Target", "grayscale", dtype=job.dtype)
    return {"inputs": sl.Image("Input", dtype=job.dtype, resize=resize), "targets": target}


def _size(job: Job) -> int | tuple[int, int]:
    if job.recipe:
        return kept_size(job)
    if job.padded:
        return job.size, job.size + 2 * MARGIN
    return job.size


def _keywords(job: Job, resize: str = "auto") -> dict[str, Any]:
    transforms = None
    if job.recipe:
        transforms = [sl.RandomResizedCrop(job.size), sl.RandomFlip()]
    elif job.augment:
        transforms = [sl.RandomFlip(), sl.RandomAffine(MOST_DEGREES), sl.ColorJitter(JITTER, JITTER, JITTER)]
        if job.noisy:
            transforms += [sl.Maybe(0.5, sl.RandomBlur()), sl.RandomNoise()]
    fit = "pad" if job.padded else "stretch"
    return {"size": _size(job), "fit": fit, "transform": transforms, "threads": job.threads, **fields(job, resize)}


def files(job: Job, resize: str = "auto", **caching: str) -> DataSequence:
    return DataSequence(manifest(job).iloc[job.order], BATCH_SIZE, **caching, **_keywords(job, resize))


def files_after_a_fit(job: Job) -> DataSequence:
    """As in a notebook where another model has been trained: TensorFlow has then fixed how the heap is trimmed."""
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(((np.zeros((1, 1)),) * 2 for _ in range(4)), shuffle=False, steps_per_epoch=2, verbose=0)
    return files(job)


def fast_files(job: Job) -> DataSequence:
    keywords = _keywords(job, "fast")
    if job.recipe:  # The crop gives the size, and comes first, so that the decoder knows it.
        del keywords["size"]
    return DataSequence(manifest(job).iloc[job.order], BATCH_SIZE, **keywords)


def memory_cache(job: Job) -> DataSequence:
    return files(job, cache="memory")


def raw_cache(job: Job) -> DataSequence:
    return files(job, cache="memory", cache_codec="raw")


def fast_raw_cache(job: Job) -> DataSequence:
    return files(job, "fast", cache="memory", cache_codec="raw")


class _FirstEpochs:
    """Each loop makes a new sequence."""

    def __init__(self, make_sequence: Callable[[Job], DataSequence], job: Job) -> None:
        self._make_sequence, self._job = make_sequence, job

    def __iter__(self) -> Iterator[Any]:
        sequence = self._make_sequence(self._job)
        yield from sequence
        sequence.close()


def first_epochs_of_files(job: Job) -> _FirstEpochs:
    return _FirstEpochs(files, job)


def first_epochs_of_cache(job: Job) -> _FirstEpochs:
    return _FirstEpochs(memory_cache, job)


def _pack(job: Job, name: str, codec: str) -> None:
    if not job.stored_at(name).exists():
        sl.write_shards(
            manifest(job), job.stored_at(name), size=_size(job), fields=fields(job), codec=codec, progress=False
        )


def _shards(job: Job, name: str) -> TFRecordSequence:
    sequence = TFRecordSequence(job.stored_at(name), BATCH_SIZE, **_keywords(job))
    sequence.update(sequence.df.iloc[job.order])
    return sequence


def pack_default(job: Job) -> None:
    _pack(job, "pack_default", "auto")


def pack_lz4(job: Job) -> None:
    _pack(job, "pack_lz4", "lz4")


def pack_jpeg(job: Job) -> None:
    _pack(job, "pack_jpeg", "jpeg")


def default_shards(job: Job) -> TFRecordSequence:
    return _shards(job, "pack_default")


def lz4_shards(job: Job) -> TFRecordSequence:
    return _shards(job, "pack_lz4")


def jpeg_shards(job: Job) -> TFRecordSequence:
    return _shards(job, "pack_jpeg")
