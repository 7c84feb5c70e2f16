"""The measures of one prediction against its target. Pictures are `(height, width, channels)`, from 0 to 1 or ids."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import cv2
import numpy as np

_SSIM_SIGMA, _SSIM_RADIUS = 1.5, 5
_SSIM_C1, _SSIM_C2 = 0.01**2, 0.03**2
_SSIM_BAND_PIXELS = 1 << 16  # Bands of rows stay in the processor's cache.
_LINE_TOLERANCE = 0.0075  # of the diagonal
_LEAST_CONTRAST = 0.1  # between ink and paper
_WIDEST_STROKE = 0.02  # of the diagonal


def mae(target: np.ndarray, prediction: np.ndarray) -> float:
    return float(np.abs(prediction - target).mean()) if target.size else math.nan


def rmse(target: np.ndarray, prediction: np.ndarray) -> float:
    return math.sqrt(np.square(prediction - target).mean()) if target.size else math.nan


def psnr(target: np.ndarray, prediction: np.ndarray) -> float:
    error = rmse(target, prediction)
    return math.inf if error == 0 else -20 * math.log10(error)


def ssim(target: np.ndarray, prediction: np.ndarray) -> float:
    """The mean over all channels and all places where the window fits, or NaN if it fits nowhere."""
    border = 2 * _SSIM_RADIUS
    height, width, channels = target.shape
    if min(height, width) <= border:
        return math.nan
    step = max(_SSIM_BAND_PIXELS // width, 4 * border)
    total = 0.0
    for channel in range(channels):
        for top in range(0, height - border, step):
            band = np.s_[top : top + step + border, :, channel]
            total += float(_ssim_map(target[band], prediction[band]).sum())
    return total / ((height - border) * (width - border) * channels)


def _ssim_map(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Written in the sum and the difference, which takes four blurs for five, and loses less in float32."""

    def blurred(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (2 * _SSIM_RADIUS + 1,) * 2, _SSIM_SIGMA)

    total, difference = x + y, x - y
    total_squared, difference_squared = np.square(blurred(total)), np.square(blurred(difference))
    total_variance = blurred(np.square(total)) - total_squared + 2 * _SSIM_C2
    difference_variance = blurred(np.square(difference)) - difference_squared
    total_squared += 2 * _SSIM_C1
    similarity = (total_squared - difference_squared) * (total_variance - difference_variance)
    similarity /= (total_squared + difference_squared) * (total_variance + difference_variance)
    return similarity[_SSIM_RADIUS:-_SSIM_RADIUS, _SSIM_RADIUS:-_SSIM_RADIUS]


def measured(target: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Where bands can be compared. In a single band, such as depth, 0 stands for no measurement."""
    known = np.isfinite(target) & np.isfinite(prediction)
    if target.shape[-1] == 1:
        known &= target != 0
    return known


class Strokes(NamedTuple):
    """The stroke pixels of a target and a prediction, and those that have none of the other's nearby."""

    wanted: np.ndarray
    drawn: np.ndarray
    missed: np.ndarray
    added: np.ndarray


def match_strokes(target: np.ndarray, prediction: np.ndarray) -> Strokes:
    """A pixel is on a stroke if it is nearer to the target's strongest ink than to its paper."""
    target, prediction = _gray(target), _gray(prediction)
    paper, ink = _paper_and_ink(target)
    is_inked = np.less if ink < paper else np.greater
    wanted, drawn = is_inked(target, (paper + ink) / 2), is_inked(prediction, (paper + ink) / 2)
    disc = _disc(_LINE_TOLERANCE * math.hypot(*target.shape))
    near_wanted, near_drawn = (cv2.dilate(strokes.view(np.uint8), disc).view(bool) for strokes in (wanted, drawn))
    return Strokes(wanted, drawn, wanted & ~near_drawn, drawn & ~near_wanted)


def line_f1(target: np.ndarray, prediction: np.ndarray) -> float:
    wanted, drawn, missed, added = map(np.count_nonzero, match_strokes(target, prediction))
    if missed == wanted or added == drawn:
        return float(wanted == drawn == 0)
    precision, recall = 1 - added / drawn, 1 - missed / wanted
    return float(2 * precision * recall / (precision + recall))


def is_line_drawing(picture: np.ndarray) -> bool | None:
    """Whether it is mostly even paper, and the rest is mostly thin strokes. A blank page gives None."""
    gray = _gray(picture)
    paper, ink = _paper_and_ink(gray)
    contrast = np.abs(gray - paper) / abs(ink - paper)
    if not (contrast > 0.5).any():
        return None
    marks = (contrast > 0.25).view(np.uint8)
    side = max(round(_WIDEST_STROKE * math.hypot(*gray.shape)), 4)
    solid = cv2.morphologyEx(marks, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    return bool((contrast < 0.1).mean() > 0.5 and solid.sum() < 0.4 * marks.sum())


def _gray(picture: np.ndarray) -> np.ndarray:
    if picture.shape[2] == 1:
        return picture[..., 0]
    gray = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    if picture.shape[2] == 4:  # on white
        gray = 1 - (1 - gray) * picture[..., 3]
    return gray


def _paper_and_ink(gray: np.ndarray) -> tuple[float, float]:
    """The commonest shade, and the one farthest from it. A blank page's ink would be black or white."""
    paper = int(cv2.calcHist([cv2.convertScaleAbs(gray, alpha=255)], [0], None, [256], [0, 256]).argmax()) / 255
    ink = max(float(gray.min()), float(gray.max()), key=lambda shade: abs(shade - paper))
    if abs(ink - paper) < _LEAST_CONTRAST:
        ink = float(paper < 0.5)
    return paper, ink


def _disc(radius: float) -> np.ndarray:
    steps = np.arange(-int(radius), int(radius) + 1)
    return (np.hypot(steps[:, None], steps) <= radius).astype(np.uint8)


class Overlap(NamedTuple):
    """For each class in a target or its prediction, the pixels that have it in both, and in either."""

    both: Counter[int]
    either: Counter[int]
    pixels: int

    @classmethod
    def of(cls, target: np.ndarray, prediction: np.ndarray, ignore_id: int | None) -> Overlap:
        if ignore_id is not None:
            counted = target != ignore_id
            target, prediction = target[counted], prediction[counted]
        either = _counts(target) + _counts(prediction[prediction != target])
        if ignore_id is not None:
            del either[ignore_id]
        return cls(_counts(target[prediction == target]), either, target.size)

    def iou(self) -> float:
        return _mean([self.both[id_] / either for id_, either in self.either.items()])

    def dice(self) -> float:
        return _mean([2 * self.both[id_] / (either + self.both[id_]) for id_, either in self.either.items()])

    def accuracy(self) -> float:
        return self.both.total() / self.pixels if self.pixels else math.nan


def _counts(ids: np.ndarray) -> Counter[int]:
    classes, counts = np.unique(ids, return_counts=True)
    return Counter(dict(zip(classes.tolist(), counts.tolist(), strict=True)))


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan
