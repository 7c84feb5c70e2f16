"""FFCV, on raw pixels in its own format."""

from __future__ import annotations

import multiprocessing

import numpy as np
from ffcv.fields import NDArrayField
from ffcv.fields.decoders import NDArrayDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

from ..workloads import BATCH_SIZE, CORES, Job, reference_pixels


def pack_beton(job: Job) -> None:
    folder = job.stored_at("pack_beton")
    if not folder.exists():
        folder.mkdir()
        multiprocessing.set_start_method("fork", force=True)
        inputs, targets = reference_pixels(job)
        fields = {
            name: NDArrayField(np.dtype("uint8"), array.shape[1:]) for name, array in (("x", inputs), ("y", targets))
        }
        writer = DatasetWriter(str(folder / "pairs.beton"), fields, page_size=1 << 21, num_workers=1)
        writer.from_indexed_dataset(list(zip(inputs, targets, strict=True)))


def packed(job: Job) -> Loader:
    if job.augment:
        raise NotImplementedError("its transforms draw for each field alone, which pulls pairs apart")
    path, pipelines = (
        str(job.stored_at("pack_beton") / "pairs.beton"),
        {"x": [NDArrayDecoder()], "y": [NDArrayDecoder()]},
    )
    return Loader(path, BATCH_SIZE, CORES, order=OrderOption.RANDOM, indices=job.order, pipelines=pipelines)
