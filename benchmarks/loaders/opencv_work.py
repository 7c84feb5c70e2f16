"""One pair through OpenCV: the work inside Grain, PyTorch's DataLoader and SPDL."""

from __future__ import annotations

import random

import cv2
import numpy as np
from PIL import Image

from ..workloads import JITTER, MOST_DEGREES, Job

Pair = tuple[np.ndarray, np.ndarray]

cv2.setNumThreads(0)  # The loaders run pairs in parallel themselves.
_TO_GRAY = np.tile([0.299, 0.587, 0.114], (3, 1))


def load_pair(job: Job, paths: tuple[str, str], method: int = cv2.INTER_AREA) -> Pair:
    size = job.size, job.size
    picture = cv2.cvtColor(cv2.resize(cv2.imread(paths[0]), size, interpolation=method), cv2.COLOR_BGR2RGB)
    if job.workload.masks:  # OpenCV would give the palette's colours.
        target = cv2.resize(np.asarray(Image.open(paths[1])), size, interpolation=cv2.INTER_NEAREST_EXACT)
    else:
        target = cv2.resize(cv2.imread(paths[1], cv2.IMREAD_GRAYSCALE), size, interpolation=method)
    if job.augment:
        picture, target = augment(job, picture, target)
    return scaled(job, picture, target)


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
