"""Photos as large as a camera's, made from the small ones."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from .workloads import Workload

LARGE_PHOTOS = "large_photos"

_WIDTH, _HEIGHT = 3456, 2304
_EVERY = 5
_GRAIN_LEVELS = 6
_QUALITY = 92


def make_large_photos(small: Workload, scratch: Path) -> Workload:
    """Some of the photos at 8 megapixels. Their masks stay small, so that the time goes to JPEG.

    An enlarged photo is smooth, so it makes a small file that decodes too quickly. Grain gives it a camera's 2 to 3 MB.
    """
    folder = scratch / LARGE_PHOTOS
    folder.mkdir()
    grain = np.random.default_rng(0).standard_normal((_HEIGHT, _WIDTH), np.float32) * _GRAIN_LEVELS
    grain = cv2.merge([grain.round().astype(np.int16)] * 3)
    paths = []
    for path in small.inputs[::_EVERY]:
        enlarged = cv2.resize(cv2.imread(path), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
        paths.append(str(folder / Path(path).name))
        cv2.imwrite(paths[-1], cv2.add(enlarged, grain, dtype=cv2.CV_8U), [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])
    return Workload(LARGE_PHOTOS, tuple(paths), small.targets[::_EVERY], masks=True)
