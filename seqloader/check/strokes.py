"""How well a drawing's strokes lie on a render's edges, judged against the pairs of the set that clearly do."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from .columns import OpenedPicture, resized
from .table import Findings, Problem, SplitTable, counted

_REACH = 8  # the farthest shift that is measured, in pixels
_DIRECTIONS = 8  # one bit for each, so that a byte holds every direction that passes near a pixel
_FAINTEST_EDGE = 8  # a step of two gray levels, as the Sobel filter measures it
_FAINTEST_LOSSY_EDGE = 20
_MAX_POINTS = 4000
_MAX_POINTS_FOR_SHIFTS = 800

STROKE_DTYPE = np.dtype(
    [
        ("measured", bool),
        ("points", np.int32),
        ("fit", np.float32),
        ("right", np.int16),  # how far the strokes lie from where they would fit best
        ("down", np.int16),
        ("gain", np.float32),  # how many times better they fit there
        ("moved_fit", np.float32),
        ("chance", np.float32),  # the fit that strokes have by luck, in a wrong place
        ("rival_row", np.int32),  # the other row whose render this drawing fits best
        ("rival_fit", np.float32),
        ("rival_drawing_fit", np.float32),  # the best fit of another row's drawing on this render
    ]
)
_THICKEST_DRAWING = 1.5  # for a column's median
_SMALLEST_SHIFT = 2.5  # pixels; renderers disagree with themselves by one or two
_SMALLEST_GAIN = 1.1
_ABOVE_CHANCE = 0.2
_CONVINCING_FIT = 0.75  # luck alone does not reach this, even as the best of many tries
_MIN_PROVEN = 0.2  # of the pairs
_SHARE_OF_USUAL_FIT = 0.78  # edges between faces of one shade are invisible, so true pairs fall this far
_DEVIATIONS = 3
_EXACT_LEAD = 0.4  # of the usual fit over luck, which is high on a photo's many edges
_EXACT_PROVEN = 0.5
_FEWEST_POINTS = 50  # a speck fits some edge by luck
_SMALLEST_RIVAL_LEAD = 0.04
_NO_DRAWING = "It is not a line drawing, unlike the rest of its column. It may be in the wrong folder."


class Strokes(NamedTuple):
    """Points spread evenly over the ink of a drawing."""

    size: tuple[int, ...]
    down: np.ndarray
    across: np.ndarray
    directions: np.ndarray
    central: np.ndarray  # which of the points lie along the middle of their stroke
    line_width: float


def find_ink(pixels: np.ndarray) -> np.ndarray:
    """How far each pixel is from the colour of the paper, and 0 where that is too little to be a stroke."""
    paper = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    planes = zip(cv2.split(pixels), paper.astype(np.uint8), strict=True)
    red, green, blue = (cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in planes)
    ink = np.maximum(np.maximum(red, green), blue)
    return cv2.threshold(ink, 0.3 * int(ink.max()), 0, cv2.THRESH_TOZERO)[1]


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

    def __init__(self, render: OpenedPicture, size: tuple[int, ...]) -> None:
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
        exact = np.zeros((size[0] + 2 * _REACH, size[1] + 2 * _REACH), np.uint8)
        exact[down + _REACH, across + _REACH] = with_neighbours
        self._by_tolerance: list[np.ndarray] = [exact]

    def under(self, strokes: Strokes, down: int = 0, right: int = 0) -> np.ndarray:
        """For each point of the strokes, moved back by a shift: whether an edge runs along it."""
        edges = self._within(max(1, round(strokes.line_width / 2 + 0.4)))  # A true stroke's ink lies that far off.
        directions = edges[strokes.down + (_REACH - down), strokes.across + (_REACH - right)]
        return (directions & strokes.directions) > 0

    def fit(self, strokes: Strokes, down: int = 0, right: int = 0) -> float:
        """The share of the strokes that lies on edges."""
        return np.count_nonzero(self.under(strokes, down, right)) / len(strokes.down)

    def align(self, strokes: Strokes) -> tuple[float, ...]:
        """The fields of `STROKE_DTYPE` from `right` to `chance`."""
        sample = strokes.central[:: math.ceil(len(strokes.central) / _MAX_POINTS_FOR_SHIFTS)]
        windows = np.lib.stride_tricks.sliding_window_view(self._within(0), (2 * _REACH + 1,) * 2)
        around = windows[strokes.down[sample], strokes.across[sample]]
        hits = ((around & strokes.directions[sample, None, None]) > 0).mean(axis=0)
        hits = cv2.GaussianBlur(hits, (0, 0), max(0.8, strokes.line_width / 4), borderType=cv2.BORDER_REPLICATE)
        best = np.unravel_index(hits.argmax(), hits.shape)
        down, right = _REACH - int(best[0]), _REACH - int(best[1])
        gain = hits.max() / max(hits[_REACH, _REACH], 1e-6)
        chance = np.median([self.fit(strokes, y, x) for y in (-_REACH, _REACH) for x in (-_REACH, _REACH)])
        return right, down, gain, self.fit(strokes, down, right), chance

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


def compare_strokes(rows: list[int], candidates: dict[int, tuple[Edges, Strokes]]) -> np.ndarray:
    """Lay every drawing on its own render, and on those of the other rows."""
    positions = list(candidates)
    fits = np.zeros((len(positions), len(positions)))  # by render, then by drawing
    for render, (edges, _) in enumerate(candidates.values()):
        for drawing, (_, strokes) in enumerate(candidates.values()):
            if edges.size == strokes.size:
                fits[render, drawing] = edges.fit(strokes)
    own = fits.diagonal().copy()
    np.fill_diagonal(fits, 0)
    pairs = np.zeros(len(rows), STROKE_DTYPE)
    for index, (position, (edges, strokes)) in enumerate(candidates.items()):
        rival = fits[:, index].argmax()
        rivals = rows[positions[rival]], fits[rival, index], fits[index].max()
        pairs[position] = True, len(strokes.down), own[index], *edges.align(strokes), *rivals
    return pairs


class StrokeTest(NamedTuple):
    """What the set shows of a column of drawings and its column of renders."""

    render: int
    drawing: int
    pairs: np.ndarray  # `STROKE_DTYPE` by row
    tested: np.ndarray  # which rows
    usual: float
    threshold: float
    exact: bool  # whether the drawings follow their renders as closely as a renderer's do

    @property
    def note(self) -> str:
        threshold = max(self.threshold, 0)
        return f"usually {self.usual:.0%} of the strokes lie on edges, and under {threshold:.0%} is a mismatch"

    def misfits(self, table: SplitTable) -> dict[int, Problem]:
        pairs, fit, problems = self.pairs, self.pairs["fit"], {}
        shifted = (shift_distance(pairs) >= _SMALLEST_SHIFT) & (pairs["gain"] >= _SMALLEST_GAIN)
        shifted &= pairs["moved_fit"] >= np.maximum(self.threshold, pairs["chance"] + _ABOVE_CHANCE)
        # Two angles of a nearly symmetric part differ in a detail only. The swap shows in that each half of the
        # pair has a better partner.
        to_beat = np.maximum(self.threshold, fit + max(_SMALLEST_RIVAL_LEAD, 2 * (1 - self.usual)))
        swapped = np.minimum(pairs["rival_fit"], pairs["rival_drawing_fit"]) > to_beat
        for row in np.flatnonzero(self.tested & (shifted | swapped | (fit < self.threshold))).tolist():
            pair, rival = pairs[row], None
            share = f"{pair['fit']:.0%} of its strokes lie on the render's edges"
            if not pair["measured"]:
                message = _NO_DRAWING
            elif shifted[row] and pair["moved_fit"] >= pair["rival_fit"] - _SMALLEST_RIVAL_LEAD:
                shift = shift_text(int(pair["right"]), int(pair["down"]))
                message = f"It is shifted: it lies {shift} from its render. Export both with the same camera."
            elif swapped[row]:
                rival = int(pair["rival_row"])
                message = (
                    f"{share}, but {pair['rival_fit']:.0%} on those of {table.name_row(rival)}. It may be swapped."
                )
            else:
                message = f"Only {share}, where {self.usual:.0%} is usual. It may show another part or angle."
            problems[row] = Problem(row, self.drawing, "mismatch", message, rival, self.render)
        return problems

    def misplaced(self, findings: Findings) -> dict[int, Problem]:
        """The pictures that are in the wrong column."""
        renders, drawings = findings.files[:, self.render], findings.files[:, self.drawing]
        solid = drawings["thickness"] > np.maximum(renders["thickness"], 2 * findings.usual("thickness", self.drawing))
        copied = "It is the same picture as its partner. One of them may have been copied over the other."
        return {
            row: Problem(row, self.drawing, "mismatch", message, partner_column=self.render)
            for applies, message in ((solid, _NO_DRAWING), (renders["digest"] == drawings["digest"], copied))
            for row in np.flatnonzero(self.tested & applies).tolist()
        }


def stroke_tests(findings: Findings, strokes: np.ndarray) -> list[StrokeTest]:
    """One for each column that proves to be drawings. Thin marks alone may be a photo's texture or a mask."""
    valid = findings.files["usable"].copy()
    for problem in findings.problems:  # A drawing of another size has its problem already, and its own line width.
        valid[problem.row, problem.column] = False
    tests, columns = [], range(valid.shape[1])
    widths = [findings.usual("thickness", column) for column in columns]
    for drawing in columns:
        measured = strokes["measured"][..., drawing].sum(axis=0)
        renders = [other for other in columns if measured[other] and widths[other] > 1.5 * widths[drawing]]
        if not renders or widths[drawing] > _THICKEST_DRAWING:
            continue
        render = max(renders, key=lambda column: _proven_fits(strokes[:, column, drawing]).sum())
        pairs, tested = strokes[:, render, drawing], valid[:, render] & valid[:, drawing]
        proven = _proven_fits(pairs[tested])
        if len(proven) < max(1, _MIN_PROVEN * tested.sum()):
            continue
        usual, deviation = map(float, median_and_deviation(proven))
        threshold = min(_SHARE_OF_USUAL_FIT * usual, usual - _DEVIATIONS * deviation)
        exact = (
            usual - np.median(pairs["chance"][tested]) >= _EXACT_LEAD and len(proven) >= _EXACT_PROVEN * tested.sum()
        )
        tests.append(StrokeTest(render, drawing, pairs, tested, usual, threshold, bool(exact)))
    return tests


def _proven_fits(pairs: np.ndarray) -> np.ndarray:
    """How well drawings fit where they evidently belong: in place, moved, or on another row's render.

    Wrong pairs are either left out or counted at their true fit, so they cannot lower the standard.
    """
    elsewhere = np.maximum(pairs["moved_fit"], pairs["rival_fit"])
    in_place = np.where(shift_distance(pairs) < _SMALLEST_SHIFT, pairs["fit"], 0)
    best = np.maximum(in_place, np.where(elsewhere >= _CONVINCING_FIT, elsewhere, 0))
    return best[(best - pairs["chance"] >= _ABOVE_CHANCE) & (pairs["points"] >= _FEWEST_POINTS)]


def shift_distance(pairs: np.ndarray) -> np.ndarray:
    return np.hypot(pairs["right"], pairs["down"])


def shift_text(right: float, down: float) -> str:
    shifts = (round(right), "right" if right > 0 else "left"), (round(down), "down" if down > 0 else "up")
    return " and ".join(f"{counted(abs(step), 'pixel')} {way}" for step, way in shifts if step) or "under a pixel"


def median_and_deviation(values: np.ndarray) -> tuple[Any, Any]:
    """Along the first axis. The deviation is scaled from the median absolute one, so outliers do not move it."""
    median = np.median(values, axis=0)
    return median, 1.4826 * np.median(np.abs(values - median), axis=0)
