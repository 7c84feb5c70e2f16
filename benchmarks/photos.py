"""Photos as large as a camera's, made from the small ones."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from .workloads import Workload

LARGE_PHOTOS, SMOOTH_PHOTOS, LANDSCAPES = "large_photos", "smooth_photos", "landscapes"

_WIDTH, _HEIGHT = 3456, 2304
_EVERY = 5
# The levels of grain and the JPEG quality, which give files of 2.5 MB and of 0.8 MB. The time to decode depends on it.
_GRAIN_AND_QUALITY = {LARGE_PHOTOS: (6, 92), SMOOTH_PHOTOS: (3, 85)}


def make_large_photos(small: Workload, scratch: Path, name: str = LARGE_PHOTOS) -> Workload:
    """Some of the photos at 8 megapixels. Their masks stay small, so that the time goes to JPEG.

    An enlarged photo has no fine detail, so it makes a file that decodes too quickly. Grain stands in for that detail.
    """
    grain_levels, quality = _GRAIN_AND_QUALITY[name]
    folder = scratch / name
    folder.mkdir()
    grain = np.random.default_rng(0).standard_normal((_HEIGHT, _WIDTH), np.float32) * grain_levels
    grain = cv2.merge([grain.round().astype(np.int16)] * 3)
    paths = []
    for path in small.inputs[::_EVERY]:
        enlarged = cv2.resize(cv2.imread(path), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
        paths.append(str(folder / Path(path).name))
        cv2.imwrite(paths[-1], cv2.add(enlarged, grain, dtype=cv2.CV_8U), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return Workload(name, tuple(paths), small.targets[::_EVERY], masks=True)


def make_landscapes(small: Workload, scratch: Path) -> Workload:
    """The photos of `exif_orientation`, upright and at twice their size: 8.6 megapixels in files of 1.4 MB."""
    folder = scratch / LANDSCAPES
    folder.mkdir()
    paths = []
    for path in sorted(Path(small.inputs[0]).parents[2].glob("exif_orientation/*.jpg")):
        enlarged = cv2.resize(cv2.imread(str(path)), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        paths.append(str(folder / path.name))
        cv2.imwrite(paths[-1], enlarged, [cv2.IMWRITE_JPEG_QUALITY, 90])
    return Workload(LANDSCAPES, tuple(paths), small.targets[: len(paths)], masks=True)
