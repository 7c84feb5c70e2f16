"""seqloader."""

from __future__ import annotations

from typing import Any

import pandas as pd

import seqloader as sl
from seqloader import DataSequence, TFRecordSequence

from ..workloads import BATCH_SIZE, JITTER, MOST_DEGREES, Job


def manifest(job: Job) -> pd.DataFrame:
    return pd.DataFrame({"Input": job.workload.inputs, "Target": job.workload.targets})


def fields(job: Job) -> dict[str, Any]:
    if job.workload.masks:
        target = sl.Mask("Target", dtype="uint8", ignore_id=0)
    else:
        target = sl.Image("Target", "grayscale", dtype=job.dtype)
    return {"inputs": sl.Image("Input", dtype=job.dtype), "targets": target}


def _keywords(job: Job) -> dict[str, Any]:
    transforms = None
    if job.augment:
        transforms = [sl.RandomFlip(), sl.RandomAffine(MOST_DEGREES), sl.ColorJitter(JITTER, JITTER, JITTER)]
    return {"size": job.size, "transform": transforms, **fields(job)}


def files(job: Job, cache: str | None = None) -> DataSequence:
    return DataSequence(manifest(job).iloc[job.order], BATCH_SIZE, cache=cache, **_keywords(job))


def memory_cache(job: Job) -> DataSequence:
    return files(job, "memory")


def _pack(job: Job, name: str, codec: str) -> None:
    if not job.stored_at(name).exists():
        sl.write_shards(
            manifest(job), job.stored_at(name), size=job.size, fields=fields(job), codec=codec, progress=False
        )


def _shards(job: Job, name: str) -> TFRecordSequence:
    sequence = TFRecordSequence(job.stored_at(name), BATCH_SIZE, **_keywords(job))
    sequence.update(sequence.df.iloc[job.order])
    return sequence


def pack_default(job: Job) -> None:
    _pack(job, "pack_default", "auto")


def pack_lz4(job: Job) -> None:
    _pack(job, "pack_lz4", "lz4")


def default_shards(job: Job) -> TFRecordSequence:
    return _shards(job, "pack_default")


def lz4_shards(job: Job) -> TFRecordSequence:
    return _shards(job, "pack_lz4")
