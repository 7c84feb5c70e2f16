"""The usual recipe for photos with a label: a random resized crop, a flip, and ImageNet's mean and std."""

from __future__ import annotations

import math
import random

import numpy as np
from PIL import Image

from .workloads import BATCH_SIZE, Job

CROP_SIZE = 224
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
REDUCTIONS = (1, 2, 4, 8)  # the scales at which JPEG can be decoded

_SHORTEST_KEPT_SIDE = 480
_CHECKED_SAMPLES = 20
_CELLS = 4
_THUMBNAIL = (180, 120)
_CANDIDATES = 10_000


def photo_size(job: Job) -> tuple[int, int]:
    with Image.open(job.workload.inputs[0]) as photo:
        return photo.height, photo.width


def kept_size(job: Job) -> tuple[int, int]:
    """The size of the photos for every loader that resizes, packs or caches them before it crops."""
    height, width = photo_size(job)
    reduction = max(1, min(height, width) // _SHORTEST_KEPT_SIDE)
    return height // reduction, width // reduction


def kept_photos(job: Job) -> list[np.ndarray]:
    size = kept_size(job)[::-1]
    return [np.asarray(Image.open(path).resize(size, Image.Resampling.BOX)) for path in job.workload.inputs]


def draw_window(height: int, width: int) -> tuple[int, int, int, int]:
    """The top, left, height and width of a random window."""
    while True:
        area = height * width * random.uniform(*SCALE)
        ratio = math.exp(random.uniform(math.log(RATIO[0]), math.log(RATIO[1])))
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if rows <= height and columns <= width:
            return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns


def _cell_colors(path: str, windows: np.ndarray) -> np.ndarray:
    """The mean colours of a grid of cells in each window of the photo's thumbnail."""
    with Image.open(path) as photo:
        photo.draft("RGB", _THUMBNAIL)
        thumbnail = np.asarray(photo.resize(_THUMBNAIL, Image.Resampling.BOX), np.float32)
    sums = np.pad(thumbnail, ((1, 0), (1, 0), (0, 0))).cumsum(0).cumsum(1)
    edges = np.rint(windows[:, :2, None] + windows[:, 2:, None] * np.linspace(0, 1, _CELLS + 1)).astype(int)
    rows, columns = edges[:, 0, :, None], edges[:, 1, None, :]
    corners = sums.reshape(-1, 3).take(rows * sums.shape[1] + columns, axis=0)
    areas = (np.diff(rows, axis=1) * np.diff(columns, axis=2)).astype(np.float32)
    return np.diff(np.diff(corners, axis=1), axis=2) / areas[..., None]


def check_crops(job: Job, crops: np.ndarray, numbers: np.ndarray) -> None:
    """Raises unless the crops are normalised windows of the photos that their numbers name, some of them flipped."""
    expected = (BATCH_SIZE, job.size, job.size, 3), "float32", BATCH_SIZE
    if (form := (crops.shape, crops.dtype.name, numbers.size)) != expected:
        raise ValueError(f"The batch is {form}, not {expected}.")
    windows = np.array([draw_window(*_THUMBNAIL[::-1]) for _ in range(_CANDIDATES)])
    errors, flips, areas = [], [], []
    for crop, number in zip(crops[:_CHECKED_SAMPLES], numbers.flat, strict=False):
        cells = crop.reshape(_CELLS, job.size // _CELLS, _CELLS, -1, 3).mean(axis=(1, 3))
        cells = ((cells * STD + MEAN) * 255).astype(np.float32)
        candidates = _cell_colors(job.workload.inputs[int(number)], windows)
        distances = np.array([np.abs(candidates - side).mean(axis=(1, 2, 3)) for side in (cells, cells[:, ::-1])])
        flip, best = np.unravel_index(distances.argmin(), distances.shape)
        errors.append(distances[flip, best])
        flips.append(flip)
        areas.append(windows[best, 2:].prod() / math.prod(_THUMBNAIL))
    if np.median(errors) > 6:  # In levels of 255. The nearest candidate is a few pixels off.
        raise ValueError(f"The crops differ from every window of their photos by {np.median(errors):.1f} levels.")
    if len(set(flips)) == 1 or np.ptp(areas) < 0.2:
        raise ValueError("The crops are not flipped and sized at random.")
