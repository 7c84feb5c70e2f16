"""One pair through OpenCV: the work inside Grain, PyTorch's DataLoader and SPDL."""

from __future__ import annotations

import random
from functools import cache
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..recipe import MEAN, REDUCTIONS, STD, draw_window
from ..workloads import JITTER, MOST_DEGREES, Job

Pair = tuple[np.ndarray, np.ndarray]

cv2.setNumThreads(0)  # The loaders run pairs in parallel themselves.
_TO_GRAY = np.tile([0.299, 0.587, 0.114], (3, 1))
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


def load_pair(job: Job, paths: tuple[str, Any], method: int = cv2.INTER_AREA) -> Pair:
    if job.recipe:
        return crop_photo(job, paths[0], method), np.asarray(paths[1])
    size = job.size, job.size
    picture = cv2.cvtColor(cv2.resize(cv2.imread(paths[0]), size, interpolation=method), cv2.COLOR_BGR2RGB)
    if job.workload.masks:  # OpenCV would give the palette's colours.
        target = cv2.resize(np.asarray(Image.open(paths[1])), size, interpolation=cv2.INTER_NEAREST_EXACT)
    else:
        target = cv2.resize(cv2.imread(paths[1], cv2.IMREAD_GRAYSCALE), size, interpolation=method)
    if job.augment:
        picture, target = augment(job, picture, target)
    return scaled(job, picture, target)


def crop_photo(job: Job, path: str, method: int) -> np.ndarray:
    """The recipe, decoding at the smallest scale that leaves the window as large as the result."""
    with Image.open(path) as header:
        window = draw_window(header.height, header.width)
    reduction = max(factor for factor in REDUCTIONS if factor == 1 or min(window[2:]) >= factor * job.size)
    top, left, height, width = (length // reduction for length in window)
    photo = cv2.imread(path, cv2.IMREAD_COLOR_RGB | _REDUCED[reduction])  # The first flag sets the colours.
    photo = cv2.resize(photo[top : top + height, left : left + width], (job.size, job.size), interpolation=method)
    if random.random() < 0.5:
        photo = cv2.flip(photo, 1)
    gain, offset = _normalizing_row(job.size)
    values = photo.reshape(job.size, -1) * gain
    values += offset
    return values.reshape(photo.shape)


@cache
def _normalizing_row(width: int) -> np.ndarray:
    """A gain and an offset for each value in a row, since NumPy broadcasts slowly over three channels."""
    return np.tile([1 / (255 * np.array(STD)), -np.divide(MEAN, STD)], width).astype(np.float32)


def augment(job: Job, picture: np.ndarray, target: np.ndarray) -> Pair:
    if random.random() < 0.5:
        picture, target = cv2.flip(picture, 1), cv2.flip(target, 1)
    size = job.size, job.size
    turn = cv2.getRotationMatrix2D((job.size / 2, job.size / 2), random.uniform(-MOST_DEGREES, MOST_DEGREES), 1)
    flags, fill = cv2.INTER_LINEAR, 255
    if job.workload.masks:
        flags, fill = cv2.INTER_NEAREST, 0
    picture = cv2.warpAffine(picture, turn, size, borderValue=(255, 255, 255))
    target = cv2.warpAffine(target, turn, size, flags=flags, borderValue=fill)
    brightness, contrast, saturation = (1 + random.uniform(-JITTER, JITTER) for _ in range(3))
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * _TO_GRAY)
    offset = np.full(3, (1 - contrast) * (_TO_GRAY[0] @ cv2.mean(picture)[:3]))
    return cv2.transform(picture, brightness * np.column_stack([mixing, offset])), target


def scaled(job: Job, picture: np.ndarray, target: np.ndarray) -> Pair:
    if job.dtype == "float32":
        picture = picture * np.float32(1 / 255)
        if not job.workload.masks:
            target = target * np.float32(1 / 255)
    return picture, target[..., None]
