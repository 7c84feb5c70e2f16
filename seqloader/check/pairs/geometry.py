"""A drawing's strokes, a render's edges, and how well the one lies on the other."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..pictures import Picture, resized

REACH = 8  # the farthest shift that is measured, in pixels
_DIRECTIONS = 8  # one bit for each, so that a byte holds every direction that passes near a pixel
_FAINTEST_EDGE = 8  # a step of two gray levels, as the Sobel filter measures it
_FAINTEST_LOSSY_EDGE = 20
_MAX_POINTS = 4000
_MAX_POINTS_FOR_SHIFTS = 800


@dataclass(frozen=True)
class Strokes:
    """Points spread evenly over the ink of a drawing."""

    size: tuple[int, ...]
    down: np.ndarray
    across: np.ndarray
    directions: np.ndarray
    central: np.ndarray  # which of the points lie along the middle of their stroke
    line_width: float

    @property
    def tolerance(self) -> int:
        """How far from an edge the ink of a true stroke may lie."""
        return max(1, round(self.line_width / 2 + 0.4))


class Alignment(NamedTuple):
    right: int  # how far the strokes lie from where they would fit best
    down: int
    gain: float  # how many times better they fit there
    moved_fit: float  # the fit there
    chance: float  # the fit that strokes have by luck, in a wrong place


def find_ink(pixels: np.ndarray) -> np.ndarray:
    """How far each pixel is from the colour of the paper, and 0 where that is too little to be a stroke."""
    paper = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    planes = zip(cv2.split(pixels), paper.astype(np.uint8), strict=True)
    red, green, blue = (cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in planes)
    ink = np.maximum(np.maximum(red, green), blue)
    return np.asarray(cv2.threshold(ink, 0.3 * int(ink.max()), 0, cv2.THRESH_TOZERO)[1])


def thickness(ink: np.ndarray) -> float:
    """The mean width in pixels of what is drawn: its area over half its outline."""
    drawn = ink > 0
    outline = np.count_nonzero(drawn[1:] != drawn[:-1]) + np.count_nonzero(drawn[:, 1:] != drawn[:, :-1])
    # Counting steps along the grid overstates a slanted outline, by 4/pi on average.
    return float(np.count_nonzero(drawn) / max(outline * np.pi / 8, 1))


def find_strokes(ink: np.ndarray, line_width: float, max_points: int | None = _MAX_POINTS) -> Strokes:
    down, across = _points(ink, max_points)
    slope_x, slope_y = (cv2.Sobel(ink, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    # The middle of a stroke has no slope of its own, so its direction comes from both flanks.
    window = (2 * round(line_width / 2) + 3,) * 2
    sine = cv2.blur(2 * slope_x * slope_y, window)[down, across]
    cosine = cv2.blur(slope_x * slope_x - slope_y * slope_y, window)[down, across]
    central = np.arange(len(down))
    if line_width > 2:
        depth = cv2.distanceTransform(ink, cv2.DIST_L2, 3)
        on_ridge = depth[down, across] > cv2.dilate(depth, np.ones((3, 3)))[down, across] - 0.5
        if on_ridge.any():
            central = central[on_ridge]
    return Strokes(ink.shape, down, across, _direction_bits(sine, cosine), central, line_width)


class Edges:
    """Where the colour of a render changes, and in which direction each such edge runs."""

    def __init__(self, render: Picture, size: tuple[int, ...]) -> None:
        pixels = resized(render.pixels, size)
        slope_x, slope_y = (cv2.Sobel(pixels, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
        noise = np.median(np.abs(slope_x[::5, ::5]) + np.abs(slope_y[::5, ::5]))
        faintest = max(_FAINTEST_EDGE, 3 * float(noise))
        if render.lossy:
            faintest = max(faintest, _FAINTEST_LOSSY_EDGE)
        down, across = _points(cv2.Canny(slope_x, slope_y, faintest, faintest))
        x, y = slope_x[down, across].astype(np.float32), slope_y[down, across].astype(np.float32)
        bits = _direction_bits((2 * x * y).sum(axis=1), (x * x - y * y).sum(axis=1))
        with_neighbours = bits | bits << 1 | bits >> 1 | bits << 7 | bits >> 7

        self.size = size
        # With a margin, so that strokes can be moved without leaving the array.
        exact = np.zeros((size[0] + 2 * REACH, size[1] + 2 * REACH), np.uint8)
        exact[down + REACH, across + REACH] = with_neighbours
        self._by_tolerance: list[np.ndarray] = [exact]

    def under(self, strokes: Strokes, down: int = 0, right: int = 0) -> np.ndarray:
        """For each point of the strokes, moved back by a shift: whether an edge runs along it."""
        edges = self._within(strokes.tolerance)
        directions = edges[strokes.down + (REACH - down), strokes.across + (REACH - right)]
        return (directions & strokes.directions) > 0

    def fit(self, strokes: Strokes, down: int = 0, right: int = 0) -> float:
        """The share of the strokes that lies on edges."""
        return np.count_nonzero(self.under(strokes, down, right)) / len(strokes.down)

    def align(self, strokes: Strokes) -> Alignment:
        sample = strokes.central[:: math.ceil(len(strokes.central) / _MAX_POINTS_FOR_SHIFTS)]
        windows = np.lib.stride_tricks.sliding_window_view(self._within(0), (2 * REACH + 1,) * 2)
        around = windows[strokes.down[sample], strokes.across[sample]]
        hits = ((around & strokes.directions[sample, None, None]) > 0).mean(axis=0)
        hits = cv2.GaussianBlur(hits, (0, 0), max(0.8, strokes.line_width / 4), borderType=cv2.BORDER_REPLICATE)
        best = np.unravel_index(hits.argmax(), hits.shape)
        down, right = REACH - int(best[0]), REACH - int(best[1])
        gain = hits.max() / max(hits[REACH, REACH], 1e-6)
        chance = np.median([self.fit(strokes, y, x) for y in (-REACH, REACH) for x in (-REACH, REACH)])
        return Alignment(right, down, float(gain), self.fit(strokes, down, right), float(chance))

    def _within(self, tolerance: int) -> np.ndarray:
        while len(self._by_tolerance) <= tolerance:
            narrow = self._by_tolerance[-1]
            tall = narrow | np.roll(narrow, 1, 0) | np.roll(narrow, -1, 0)
            self._by_tolerance.append(tall | np.roll(tall, 1, 1) | np.roll(tall, -1, 1))
        return self._by_tolerance[tolerance]


def _points(marks: np.ndarray, max_points: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    indices = np.flatnonzero(marks > 0)
    if max_points and len(indices) > max_points:
        # Not every n-th: along straight lines that would pick the same few lines in every row.
        indices = np.sort(np.random.default_rng(0).choice(indices, max_points, replace=False))
    return np.divmod(indices, marks.shape[1])


def _direction_bits(sine: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """From the sine and cosine of twice the angle, which are the same for both flanks of a line."""
    direction = np.rint(np.arctan2(sine, cosine) * (_DIRECTIONS / (2 * np.pi))).astype(int) % _DIRECTIONS
    return (1 << direction).astype(np.uint8)
