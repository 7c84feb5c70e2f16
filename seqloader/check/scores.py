"""How well a target fits its input as it is, turned, moved and inverted, and how well it fits other rows' inputs.

A small network, trained on the set itself, says from an input's pixel what the target has there. It sees each picture
as a small square, the miniature, through maps of its edges and colours.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from .columns import OpenedPicture
from .likeness import turned

MIN_PAIRS = 8
SIDE = 128
_MOST_IDS = 32
_DETAIL_SIGMA = 3.5
_PLACE = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].astype(np.float32)
_HIDDEN_UNITS = 64
_BATCH = 64  # BLAS multiplies this few rows on one thread, and so gives the same result everywhere
_MOST_PIXELS = 160_000
_MOST_PIXELS_A_PAIR = 1500
_MOST_STEPS = 8000
_STEPS_A_PAIR = 35
_LEARNING_RATE = 7e-3
_RIDGE = 1e-3
_PAIRS_FOR_PLACES = 48
_SHARE_OF_USUAL_AGREEMENT = 0.4
_LONGEST_SKETCH = 12_288
_SHORTEST_SKETCH = 384
_BYTES_FOR_SKETCHES = 200e6
_MAP_LENGTH = 6 * SIDE * SIDE
# What mends a target, by its number for `turned`.
MENDING_TURNS = {
    4: "flipped from left to right",
    6: "flipped upside down",
    2: "turned by 180°",
    3: "turned by 90° clockwise",
    1: "turned by 90° anticlockwise",
    5: "transposed",
    7: "transposed and turned by 180°",
}
SCORE_DTYPE = np.dtype(
    [
        ("fit", np.float32),  # the cosine between what the input leads one to expect and what the target has
        ("noise", np.float32),  # how much the fit varies by luck
        ("turn", np.int8),  # the one that fits best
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
SKETCH_LEVEL = 24  # the root mean square of a sketch's bytes


def miniature(picture: OpenedPicture) -> np.ndarray:
    """uint8 of shape (3, SIDE, SIDE) that uses its whole range, so that ids of 0 and 1 count as black and white do."""
    planes = list(cv2.split(picture.pixels))
    if np.array_equal(planes[0], planes[1]) and np.array_equal(planes[0], planes[2]):
        return np.stack([_square(_spread_levels(planes[0]))] * 3)
    square = _square(picture.pixels)
    return np.ascontiguousarray(cv2.normalize(square, None, 0, 255, cv2.NORM_MINMAX).transpose(2, 0, 1))


def _square(pixels: np.ndarray) -> np.ndarray:
    method = cv2.INTER_LINEAR if max(pixels.shape[:2]) <= SIDE else cv2.INTER_AREA
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=method)


def _spread_levels(gray: np.ndarray) -> np.ndarray:
    present = cv2.calcHist([gray], [0], None, [256], [0, 256]).ravel() > 0
    if present.sum() <= _MOST_IDS:  # Ids are names and not amounts, so an id of 255 must not dwarf those of 1 and 2.
        gray = cv2.LUT(gray, (np.cumsum(present) - 1).clip(0).astype(np.uint8))
    elif present[0] and not present[1:4].any():  # A depth map, with 0 or NaN where the sensor saw nothing.
        for width in (3, max(gray.shape) // 32 * 2 + 1):
            gray = np.where(gray == 0, cv2.morphologyEx(gray, cv2.MORPH_CLOSE, np.ones((width, width))), gray)
    return cv2.normalize(gray, None, 0, 255, cv2.NORM_MINMAX)


def _blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    width = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(plane, (width, width), sigma)


def _slopes(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Scharr(plane, cv2.CV_32F, 1, 0), cv2.Scharr(plane, cv2.CV_32F, 0, 1)


def _planes(small: np.ndarray) -> list[np.ndarray]:
    """Floats from 0 to 1: one plane if the picture is gray, else three."""
    if np.array_equal(small[0], small[1]) and np.array_equal(small[0], small[2]):
        small = small[:1]
    return list(small * np.float32(1 / 255))


def _edges(planes: list[np.ndarray]) -> list[np.ndarray]:
    """The structure tensor over the contrast nearby, which is alike for a line and for a step of either sign.

    Its planes are: upright less level edges, one diagonal less the other, and edges of any direction.
    """
    xx, yy, xy = np.zeros((3, SIDE, SIDE), np.float32)
    for x, y in map(_slopes, planes):
        xx += x * x
        yy += y * y
        xy += x * y
    upright, diagonal, strength = (_blur(plane, 0.7) for plane in (xx - yy, 2 * xy, xx + yy))
    contrast = strength + _blur(strength, 4) + (0.2 * strength.mean() + np.float32(1e-6))
    return [upright / contrast, diagonal / contrast, strength / contrast]


def _input_features(small: np.ndarray) -> np.ndarray:
    """What surrounds each pixel, of shape (features, SIDE, SIDE). The first three are edges, the last two its place."""
    planes = _planes(small)
    edges = _edges(planes)
    features = edges + [_blur(plane, 2) for plane in edges]
    red, green, blue = (planes * 3)[:3]
    gray = (red + green + blue) / 3
    gray = (gray - gray.mean()) / (gray.std() + np.float32(0.02))
    features += [red, green, blue]
    for tint in (red - green, green - blue):
        near = _blur(tint, 1.5)
        features += [near - near.mean(), near - _blur(tint, 5)]
    features += [gray, np.sqrt(_blur((gray - _blur(gray, 1)) ** 2, 2))]
    smooth = gray
    for sigma in (1, 2, 4, 8):
        smooth = _blur(smooth, sigma)
        x, y = _slopes(smooth)
        (xx, xy), yy = _slopes(x), _slopes(y)[1]
        features += [smooth, x, y, xx, yy, xy]
    return np.stack([*features, *_PLACE])


def _target_maps(small: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fine detail of its edges and of its colours, as six planes; its lightness; and where it has edges."""
    planes = _planes(small)
    edges = _edges(planes)
    colours = unit(np.stack((_fine_detail(planes) * 3)[:3]))
    lightness = np.mean(planes, axis=0)
    lightness /= lightness.max() + np.float32(1e-6)
    return np.concatenate([unit(np.stack(_fine_detail(edges))), colours]), lightness, edges[2]


def _fine_detail(planes: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Broad shapes are alike in many rows by luck, and fine ones are not."""
    return [plane - _blur(plane, _DETAIL_SIGMA) for plane in planes]


def dot(first: np.ndarray, second: np.ndarray) -> float:
    # Not BLAS, whose sums depend on its number of threads.
    return float(np.einsum("i,i->", first.ravel(), second.ravel()))


def unit(maps: np.ndarray) -> np.ndarray:
    return maps * np.float32(1 / (dot(maps, maps) ** 0.5 + 1e-6))


class Network(NamedTuple):
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        """From an input's features to seven planes: the six of `_target_maps`, and the lightness."""
        hidden = features.reshape(len(features), -1, _BATCH).transpose(1, 2, 0) @ self.hidden_weights
        hidden += self.hidden_bias
        output = (np.maximum(hidden, 0, out=hidden) @ self.output_weights).reshape(SIDE, SIDE, -1)
        return np.ascontiguousarray(output.transpose(2, 0, 1)) + self.output_bias[:, None, None]


def _train(inputs: np.ndarray, targets: np.ndarray) -> Network:
    """Learn from miniatures, of which some may be wrongly paired."""
    rng = np.random.default_rng(0)
    count = min(_MOST_PIXELS_A_PAIR, _MOST_PIXELS // len(inputs)) // (2 * _BATCH) * _BATCH
    samples = [_sample(*pair, count, rng) for pair in zip(inputs, targets, strict=True)]
    features, wanted = (np.stack(part) for part in zip(*samples, strict=True))  # by pair, pixel and plane
    if len(inputs) < _PAIRS_FOR_PLACES:
        features[..., -2:] = 0  # Knowing where a pixel is, it would learn a few targets by heart, wrong ones too.
    mean, deviation = features.mean(axis=(0, 1)), features.std(axis=(0, 1)) + np.float32(1e-3)
    features = np.dstack([(features - mean) / deviation, np.ones(features.shape[:2], np.float32)])
    detail, lightness = wanted[..., :-1], wanted[..., -1:]

    first = rng.standard_normal((features.shape[2], _HIDDEN_UNITS), np.float32) / features.shape[2] ** 0.5
    first[~features.any(axis=(0, 1))] = 0  # What never varied here must not count where it does.
    second = np.zeros((_HIDDEN_UNITS, detail.shape[2]), np.float32)
    steps = min(_MOST_STEPS, _STEPS_A_PAIR * len(inputs))
    _descend([first, second], features, detail, steps // 2, rng)
    # The second round leaves out the pairs that contradict the rest, which are mostly the wrong ones.
    agreement = (np.maximum(features @ first, 0) @ second * detail).mean(axis=(1, 2))
    usual = np.median(agreement)
    kept = agreement >= min(usual, _SHARE_OF_USUAL_AGREEMENT * usual)
    features, detail, lightness = features[kept], detail[kept], lightness[kept]
    _descend([first, second], features, detail, steps, rng)

    hidden = np.maximum(features @ first, 0)
    outputs = _ridge(hidden, detail), _ridge(hidden[:, :count], lightness[:, :count])
    weights = first[:-1] / deviation[:, None]
    bias = first[-1] - mean @ weights
    return Network(weights, bias, *(np.hstack(part) for part in zip(*outputs, strict=True)))


def _sample(
    input_small: np.ndarray, target_small: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` pixels from anywhere, then as many from near the target's edges, where a fault shows."""
    detail, lightness, edges = _target_maps(target_small)
    nearness = np.cumsum(_blur(edges, 4), dtype=np.float64)
    near_edges = np.searchsorted(nearness, rng.random(count) * nearness[-1])
    down, across = np.divmod(np.concatenate([rng.integers(SIDE * SIDE, size=count), near_edges]), SIDE)
    wanted = np.vstack([SIDE * detail[:, down, across], lightness[down, across]])
    return _input_features(input_small)[:, down, across].T, wanted.T


def _descend(
    layers: list[np.ndarray], features: np.ndarray, wanted: np.ndarray, steps: int, rng: np.random.Generator
) -> None:
    """Adam on the squared error. It changes both layers in place."""
    features, wanted = features.reshape(-1, features.shape[2]), wanted.reshape(-1, wanted.shape[2])
    first, second = layers
    moments = [(np.zeros_like(layer), np.zeros_like(layer)) for layer in layers]
    for step, batch in enumerate(rng.integers(len(features), size=(steps, _BATCH))):
        pixels = features[batch]
        hidden = np.maximum(pixels @ first, 0)
        error = hidden @ second - wanted[batch]
        gradients = pixels.T @ ((error @ second.T) * (hidden > 0)), hidden.T @ error
        rate = _LEARNING_RATE * (1 - step / steps) * (1 - 0.99 ** (step + 1)) ** 0.5
        for layer, gradient, (mean, square) in zip(layers, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-6)


def _ridge(hidden: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the bias of the best output layer."""
    hidden, wanted = np.concatenate(hidden), np.concatenate(wanted)
    mean = hidden.mean(axis=0)
    centred = hidden - mean
    covariance = centred.T @ centred / len(hidden) + _RIDGE * np.eye(_HIDDEN_UNITS)
    weights = np.linalg.solve(covariance, centred.T @ wanted / len(hidden)).astype(np.float32)
    return weights, wanted.mean(axis=0) - mean @ weights


@dataclass(frozen=True)
class Pairing:
    """Which column holds the inputs, and what the set shows that the targets of each other column look like."""

    input_column: int = 0
    networks: dict[int, Network] = field(default_factory=dict)  # by target column
    sketch_length: int = _SHORTEST_SKETCH

    def score(self, miniatures: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """From arrays by row and column, the `scores` and `sketches` by row and network."""
        dtype = np.dtype([("scores", SCORE_DTYPE), ("sketches", np.int8, (2, self.sketch_length))])
        scored = np.zeros((len(usable), len(self.networks)), dtype)
        for row in np.flatnonzero(usable[:, self.input_column] & usable[:, list(self.networks)].any(axis=1)):
            features = _input_features(miniatures[row, self.input_column])
            for index, (column, network) in enumerate(self.networks.items()):
                if usable[row, column]:
                    scored[row, index] = _score(network, features, miniatures[row, column], self.sketch_length)
        return scored


def learn_pairing(source: int, miniatures: np.ndarray, usable: np.ndarray, total_rows: int) -> Pairing:
    """From a sample of the set, by row and column. `source` is the column of inputs."""
    networks = {}
    for column in range(usable.shape[1]):
        rows = usable[:, source] & usable[:, column]
        if column != source and rows.sum() >= MIN_PAIRS:
            networks[column] = _train(miniatures[rows, source], miniatures[rows, column])
    length = _LONGEST_SKETCH
    while length > _SHORTEST_SKETCH and 2 * length * total_rows * len(networks) > _BYTES_FOR_SKETCHES:
        length //= 2
    return Pairing(source, networks, length)


def _score(
    network: Network, features: np.ndarray, target: np.ndarray, sketch_length: int
) -> tuple[tuple[float, ...], np.ndarray]:
    """One value of `SCORE_DTYPE`, and sketches of the expected and the observed maps, to compare with other rows."""
    predicted = network.predict(features)
    # The input's own edges need no training, so they hold up when most pairs are wrong.
    parts = [unit(np.stack(_fine_detail(planes))) for planes in (features[:3], predicted[:3], predicted[3:6])]
    expected = unit(np.concatenate([0.7 * parts[0] + parts[1], 1.3 * parts[2]]))
    observed, lightness, _ = _target_maps(target)
    observed = unit(observed)

    turns = {turn: _turned_maps(observed, turn) for turn in MENDING_TURNS}
    turn = max(turns, key=lambda turn: dot(expected, turns[turn]))
    noise, *moved = _best_shift(expected, observed)
    broad_sign = dot(unit(predicted[6].clip(0, 1) - 0.5), unit(lightness - 0.5))
    fine_sign = dot(unit(expected[3:].sum(axis=0)), unit(observed[3:].sum(axis=0)))
    best_turn = turn, dot(expected, turns[turn]), dot(observed, turns[turn])
    sketches = np.stack([_sketch(maps, sketch_length) for maps in (expected, observed)])
    return (dot(expected, observed), noise, *best_turn, *moved, broad_sign, fine_sign), sketches


def _turned_maps(maps: np.ndarray, turn: int) -> np.ndarray:
    signs = np.ones((len(maps), 1, 1), np.float32)
    if turn % 2:
        signs[:2] = -1  # A quarter turn exchanges upright and level edges, and the two diagonals.
    if turn >= 4:
        signs[1] *= -1  # A mirror exchanges the diagonals.
    return np.multiply(turned(maps, turn), signs, order="C")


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
    return np.rint(unit(folded) * (SKETCH_LEVEL * length**0.5)).clip(-127, 127).astype(np.int8)
