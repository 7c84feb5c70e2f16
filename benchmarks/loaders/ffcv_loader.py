"""FFCV, on raw pixels in its own format."""

from __future__ import annotations

import multiprocessing

import numpy as np
from ffcv.fields import IntField, NDArrayField, RGBImageField
from ffcv.fields.decoders import IntDecoder, NDArrayDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip
from ffcv.writer import DatasetWriter

from ..recipe import MEAN, RATIO, SCALE, STD, kept_photos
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


def pack_photos(job: Job) -> None:
    folder = job.stored_at("pack_photos")
    if not folder.exists():
        folder.mkdir()
        multiprocessing.set_start_method("fork", force=True)
        fields = {"x": RGBImageField("raw"), "y": IntField()}
        writer = DatasetWriter(str(folder / "photos.beton"), fields, num_workers=1)
        writer.from_indexed_dataset([(photo, number) for number, photo in enumerate(kept_photos(job))])


def recipe(job: Job) -> Loader:
    steps = [
        RandomResizedCropRGBImageDecoder((job.size, job.size), SCALE, RATIO),
        RandomHorizontalFlip(),
        NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32),
    ]
    path, pipelines = str(job.stored_at("pack_photos") / "photos.beton"), {"x": steps, "y": [IntDecoder()]}
    return Loader(path, BATCH_SIZE, CORES, order=OrderOption.RANDOM, indices=job.order, pipelines=pipelines)
