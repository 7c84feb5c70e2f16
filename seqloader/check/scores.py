"""How well a target fits its input as it is, turned, moved and inverted, and how well it fits other rows' inputs."""

import math
import re
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

import cv2
import numpy as np

from .network import SIDE, PixelNetwork, dot, fine_detail, input_features, target_maps, train, unit
from .table import first_with_key

MIN_PAIRS = 8
_LONGEST_SKETCH = 12_288
_SHORTEST_SKETCH = 384
_BYTES_FOR_SKETCHES = 200e6
_CLEARLY_RICHER = 1.5
_ALIKE = 0.9
_ROWS_COMPARED = 48
_TARGET_NAME = re.compile(
    r"mask|label|seg|annot|target|truth|(?<![a-z])gt(?![a-z])|depth|normals?$|clean|sketch|wireframe", re.IGNORECASE
)

_MAP_LENGTH = 6 * SIDE * SIDE
# What mends a target, as: whether its axes are exchanged, and then the steps down and across.
TURNS = {
    "flipped from left to right": (False, 1, -1),
    "flipped upside down": (False, -1, 1),
    "turned by 180°": (False, -1, -1),
    "turned by 90° clockwise": (True, 1, -1),
    "turned by 90° anticlockwise": (True, -1, 1),
    "transposed": (True, 1, 1),
    "transposed and turned by 180°": (True, -1, -1),
}
SCORE_DTYPE = np.dtype(
    [
        ("fit", np.float32),  # the cosine between what the input leads one to expect and what the target has
        ("noise", np.float32),  # how much the fit varies by luck
        ("turn", np.int8),  # the position in TURNS of the one that fits best
        ("turned_fit", np.float32),
        ("turned_likeness", np.float32),  # the cosine between the target and itself so turned
        ("down", np.float32),  # how far the target lies from where it would fit best, in the miniature's pixels
        ("right", np.float32),
        ("moved_fit", np.float32),
        ("moved_likeness", np.float32),
        ("broad_sign", np.float32),  # from -1 to 1: whether it is light and dark where that is expected
        ("fine_sign", np.float32),  # the same, for the two sides of its edges
    ]
)
_REACH = 10
_SKETCH_LEVEL = 24  # the root mean square of a sketch's bytes

RIVAL_DTYPE = np.dtype(
    [
        ("own", np.float32),  # the fit again, as the sketches give it
        ("chance", np.float32),  # the target's median fit on other inputs
        ("spread", np.float32),  # of those fits
        ("row", np.int64),  # the other input that has the best claim on the target
        ("claim", np.float32),  # its fit, less by as much as its own target fits it better
        ("other_target", np.float32),  # the best fit of another target on this input
        ("previous", np.float32),  # the target's fit on the input one row up
        ("next", np.float32),
        ("between_twins", bool),  # whether the rows above and below have the very same target
    ]
)
_WINDOW = 1024
_MOST_SUSPECTS = 16 * _WINDOW


@dataclass(frozen=True)
class Pairing:
    """Which column holds the inputs, and what the set shows that the targets of each other column look like."""

    input_column: int = 0
    networks: dict[int, PixelNetwork] = field(default_factory=dict)  # by target column
    sketch_length: int = _SHORTEST_SKETCH

    def score(self, miniatures: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """From arrays by row and column, the `scores` and `sketches` by row and network."""
        dtype = np.dtype([("scores", SCORE_DTYPE), ("sketches", np.int8, (2, self.sketch_length))])
        scored = np.zeros((len(usable), len(self.networks)), dtype)
        for row in np.flatnonzero(usable[:, self.input_column] & usable[:, list(self.networks)].any(axis=1)):
            features = input_features(miniatures[row, self.input_column])
            for index, (column, network) in enumerate(self.networks.items()):
                if usable[row, column]:
                    scored[row, index] = _score(network, features, miniatures[row, column], self.sketch_length)
        return scored


def learn_pairing(
    names: list[str], drawings: list[int], miniatures: np.ndarray, usable: np.ndarray, total_rows: int
) -> Pairing:
    """From a sample of the set, by row and column."""
    source = _input_column(names, drawings, miniatures, usable)
    networks = {}
    for column in range(len(names)):
        rows = np.flatnonzero(usable[:, source] & usable[:, column])
        if column != source and len(rows) >= MIN_PAIRS:
            networks[column] = train(*([miniatures[row, side] for row in rows] for side in (source, column)))
    length = _LONGEST_SKETCH
    while length > _SHORTEST_SKETCH and 2 * length * total_rows * len(networks) > _BYTES_FOR_SKETCHES:
        length //= 2
    return Pairing(source, networks, length)


def _input_column(names: list[str], drawings: list[int], miniatures: np.ndarray, usable: np.ndarray) -> int:
    """The first column that is no drawing and not named as a target, unless another has clearly richer pictures."""
    candidates = list(range(len(names)))
    unreadable = [column for column in candidates if 2 * usable[:, column].sum() < usable.sum(axis=0).max()]
    named_as_targets = [column for column in candidates if _TARGET_NAME.search(str(names[column]))]
    for unsuitable in (drawings, unreadable, named_as_targets):
        candidates = [column for column in candidates if column not in unsuitable] or candidates
    chosen = candidates[0]
    for column in candidates[1:]:
        both = miniatures[usable[:, chosen] & usable[:, column]][:_ROWS_COMPARED]
        if len(both) == 0 or _alike(both[:, chosen], both[:, column]):
            continue
        if _richness(both[:, column]) > _CLEARLY_RICHER * _richness(both[:, chosen]):
            chosen = column
    return chosen


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they are the same pictures but for blur or noise, of which the poorer may well be the input."""
    grays = [column.mean(axis=1, dtype=np.float32) for column in (first, second)]
    correlations = [dot(unit(a - a.mean()), unit(b - b.mean())) for a, b in zip(*grays, strict=True)]
    return bool(np.median(correlations) > _ALIKE)


def _richness(miniatures: np.ndarray) -> float:
    """The share of pixels with some texture: high for photos, and low for masks, drawings and smooth depth."""
    shares = [np.mean(np.abs(cv2.Laplacian(small[1], cv2.CV_16S)) > 3) for small in miniatures]
    return float(np.median(shares))


def _score(
    network: PixelNetwork, features: np.ndarray, target: np.ndarray, sketch_length: int
) -> tuple[tuple[float, ...], np.ndarray]:
    """One value of `SCORE_DTYPE`, and sketches of the expected and the observed maps, to compare with other rows."""
    predicted = network(features)
    # The input's own edges need no training, so they hold up when most pairs are wrong.
    parts = [unit(np.stack(fine_detail(planes))) for planes in (features[:3], predicted[:3], predicted[3:6])]
    expected = unit(np.concatenate([0.7 * parts[0] + parts[1], 1.3 * parts[2]]))
    observed, lightness, _ = target_maps(target)
    observed = unit(observed)

    turned = [_turned(observed, *turn) for turn in TURNS.values()]
    turned_fits = [dot(expected, maps) for maps in turned]
    turn = int(np.argmax(turned_fits))
    noise, *moved = _best_shift(expected, observed)
    broad_sign = dot(unit(predicted[6].clip(0, 1) - 0.5), unit(lightness - 0.5))
    fine_sign = dot(unit(expected[3:].sum(axis=0)), unit(observed[3:].sum(axis=0)))
    best_turn = turn, turned_fits[turn], dot(observed, turned[turn])
    sketches = np.stack([_sketch(maps, sketch_length) for maps in (expected, observed)])
    return (dot(expected, observed), noise, *best_turn, *moved, broad_sign, fine_sign), sketches


def _turned(maps: np.ndarray, transposed: bool, down: int, across: int) -> np.ndarray:
    signs = np.ones((len(maps), 1, 1), np.float32)
    if transposed:
        maps = maps.transpose(0, 2, 1)
        signs[0] = -1  # Upright and level edges change places.
    signs[1] = down * across  # So do the diagonals, in a mirror.
    return np.multiply(maps[:, ::down, ::across], signs, order="C")


def _best_shift(expected: np.ndarray, observed: np.ndarray) -> tuple[float, ...]:
    """The spread of the fit over all shifts, then the fields of `SCORE_DTYPE` from `down` to `moved_likeness`."""
    spectrum = (np.fft.rfft2(observed) * np.fft.rfft2(expected).conj()).sum(axis=0)
    fits = np.fft.fftshift(np.fft.irfft2(spectrum))
    near = slice(SIDE // 2 - _REACH, SIDE // 2 + _REACH + 1)
    y, x = (int(index) + near.start for index in np.unravel_index(fits[near, near].argmax(), (2 * _REACH + 1,) * 2))
    down, right = y - SIDE // 2, x - SIDE // 2
    likeness = dot(observed, np.roll(observed, (down, right), (1, 2)))
    exact = down + _peak(fits[y - 1 : y + 2, x]), right + _peak(fits[y, x - 1 : x + 2])
    around = slice(SIDE // 4, 3 * SIDE // 4)
    return float(fits[around, around].std()), *exact, fits[y, x], likeness


def _peak(three: np.ndarray) -> float:
    """How far from the middle one of three values their parabola has its top."""
    before, middle, after = three.tolist()
    return float(np.clip((after - before) / max(2 * (2 * middle - before - after), 1e-9), -0.5, 0.5))


@cache
def _scrambling() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.permutation(_MAP_LENGTH), rng.choice(np.array([-1, 1], np.float32), _MAP_LENGTH)


def _sketch(maps: np.ndarray, length: int) -> np.ndarray:
    """A count sketch: `length` bytes that keep cosines, but for an error of one over the root of `length`."""
    order, signs = _scrambling()
    folded = (maps.ravel()[order] * signs).reshape(-1, length).sum(axis=0)
    return np.rint(unit(folded) * (_SKETCH_LEVEL * length**0.5)).clip(-127, 127).astype(np.int8)


def _paired_cosines(expected: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Between sketches at the same positions."""
    products = np.einsum("ij,ij->i", expected, observed, dtype=np.int32).astype(np.float32)
    return products / (_SKETCH_LEVEL**2 * expected.shape[1])


def find_rivals(sketches: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """`RIVAL_DTYPE` for each of `rows`, from sketches by row and side and the targets' digests, in linear time."""
    rivals = np.zeros(len(sketches), RIVAL_DTYPE)
    rivals["claim"] = rivals["other_target"] = -1
    rivals["own"] = _paired_cosines(sketches[:, 0], sketches[:, 1])
    rivals["previous"][1:] = _paired_cosines(sketches[:-1, 0], sketches[1:, 1])
    rivals["next"][:-1] = _paired_cosines(sketches[1:, 0], sketches[:-1, 1])
    same_as_next = digests[:-1] == digests[1:]
    rivals["between_twins"][1:-1] = same_as_next[:-1] & same_as_next[1:]
    for window in _pieces(rows, _WINDOW):
        fits = _compare(rivals, sketches, window, window)
        rivals["chance"][window], rivals["spread"][window] = median_and_deviation(fits)
    if len(rows) > _WINDOW:
        _compare_suspects(rivals, sketches, rows)
        _compare_twins(rivals, rows, digests)
    return rivals[rows]


def median_and_deviation(values: np.ndarray) -> tuple[Any, Any]:
    """Along the first axis. The deviation is scaled from the median absolute one, so outliers do not move it."""
    median = np.median(values, axis=0)
    return median, 1.4826 * np.median(np.abs(values - median), axis=0)


def _pieces(rows: np.ndarray, longest: int) -> list[np.ndarray]:
    """Of nearly equal lengths, so that the last is not tiny."""
    return np.array_split(rows, math.ceil(len(rows) / longest)) if len(rows) else []


def _compare(rivals: np.ndarray, sketches: np.ndarray, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    # The sums are whole numbers under 2**24, so exact in any order.
    fits = sketches[inputs, 0].astype(np.float32) @ sketches[targets, 1].astype(np.float32).T
    fits /= _SKETCH_LEVEL**2 * sketches.shape[2]
    others = np.where(inputs[:, None] == targets, np.float32(-1), fits)
    rivals["other_target"][inputs] = np.maximum(rivals["other_target"][inputs], others.max(axis=1))
    claims = others - np.maximum(rivals["own"][inputs, None] - others, 0)
    _offer(rivals, targets, inputs[claims.argmax(axis=0)], claims.max(axis=0))
    return fits


def _offer(rivals: np.ndarray, targets: np.ndarray, inputs: np.ndarray, claims: np.ndarray) -> None:
    better = claims > rivals["claim"][targets]
    rivals["row"][targets[better]] = inputs[better]
    rivals["claim"][targets[better]] = claims[better]


def _compare_suspects(rivals: np.ndarray, sketches: np.ndarray, rows: np.ndarray) -> None:
    """Both rows of a swap fit badly, however far apart they are, so such rows are compared across windows."""
    above_chance = rivals["own"][rows] - rivals["chance"][rows]
    suspects = rows[above_chance < 0.5 * np.quantile(above_chance, 0.75)]
    for group in _pieces(suspects, _MOST_SUSPECTS):
        for inputs, targets in product(_pieces(group, _WINDOW), repeat=2):
            _compare(rivals, sketches, inputs, targets)


def _compare_twins(rivals: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> None:
    """Of the rows that have one and the same target, the one that it fits best has a claim on it."""
    best_first = rows[np.argsort(-rivals["own"][rows], kind="stable")]
    owners = first_with_key(best_first, digests)
    twins = owners != best_first
    _offer(rivals, best_first[twins], owners[twins], rivals["own"][owners[twins]])
