"""A small network, trained on the set itself, that says from an input's pixel what the target has there.

It sees each picture as a small square, the miniature, through maps of its edges and colours.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from .columns import OpenedPicture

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


def input_features(small: np.ndarray) -> np.ndarray:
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


def target_maps(small: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fine detail of its edges and of its colours, as six planes; its lightness; and where it has edges."""
    planes = _planes(small)
    edges = _edges(planes)
    colours = unit(np.stack((fine_detail(planes) * 3)[:3]))
    lightness = np.mean(planes, axis=0)
    lightness /= lightness.max() + np.float32(1e-6)
    return np.concatenate([unit(np.stack(fine_detail(edges))), colours]), lightness, edges[2]


def fine_detail(planes: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Broad shapes are alike in many rows by luck, and fine ones are not."""
    return [plane - _blur(plane, _DETAIL_SIGMA) for plane in planes]


def dot(first: np.ndarray, second: np.ndarray) -> float:
    # Not BLAS, whose sums depend on its number of threads.
    return float(np.einsum("i,i->", first.ravel(), second.ravel()))


def unit(maps: np.ndarray) -> np.ndarray:
    return maps * np.float32(1 / (dot(maps, maps) ** 0.5 + 1e-6))


@dataclass(frozen=True)
class PixelNetwork:
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """From `input_features` to seven planes: the six of `target_maps`, and the lightness."""
        pixels = features.reshape(len(features), -1, _BATCH).transpose(1, 2, 0)
        hidden = pixels @ self.hidden_weights
        hidden += self.hidden_bias
        np.maximum(hidden, 0, out=hidden)
        output = (hidden @ self.output_weights).reshape(SIDE, SIDE, -1)
        return np.ascontiguousarray(output.transpose(2, 0, 1)) + self.output_bias[:, None, None]


def train(inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> PixelNetwork:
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
    agreement = (_product(np.maximum(_product(features, first), 0), second) * detail).mean(axis=(1, 2))
    usual = np.median(agreement)
    kept = agreement >= min(usual, _SHARE_OF_USUAL_AGREEMENT * usual)
    features, detail, lightness = features[kept], detail[kept], lightness[kept]
    _descend([first, second], features, detail, steps, rng)

    hidden = np.maximum(_product(features, first), 0)
    outputs = _ridge(hidden, detail), _ridge(hidden[:, :count], lightness[:, :count])
    weights = first[:-1] / deviation[:, None]
    bias = first[-1] - (mean[:, None] * weights).sum(axis=0)
    return PixelNetwork(weights, bias, *(np.hstack(part) for part in zip(*outputs, strict=True)))


def _sample(
    input_small: np.ndarray, target_small: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` pixels from anywhere, then as many from near the target's edges, where a fault shows."""
    detail, lightness, edges = target_maps(target_small)
    nearness = np.cumsum(_blur(edges, 4), dtype=np.float64)
    near_edges = np.searchsorted(nearness, rng.random(count) * nearness[-1])
    down, across = np.divmod(np.concatenate([rng.integers(SIDE * SIDE, size=count), near_edges]), SIDE)
    wanted = np.vstack([SIDE * detail[:, down, across], lightness[down, across]])
    return input_features(input_small)[:, down, across].T, wanted.T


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


def _batches(pixels: np.ndarray) -> np.ndarray:
    return pixels.reshape(-1, _BATCH, pixels.shape[-1])


def _product(pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (_batches(pixels) @ weights).reshape(*pixels.shape[:-1], -1)


def _ridge(hidden: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the bias of the best output layer."""
    hidden_mean, wanted_mean = hidden.mean(axis=(0, 1)), wanted.mean(axis=(0, 1))
    centred, wanted = _batches(hidden - hidden_mean), _batches(wanted - wanted_mean)
    turned = centred.transpose(0, 2, 1)
    covariance, shared = ((turned @ other).mean(axis=0, dtype=np.float64) / _BATCH for other in (centred, wanted))
    weights = np.linalg.solve(covariance + _RIDGE * np.eye(_HIDDEN_UNITS), shared).astype(np.float32)
    return weights, wanted_mean - (hidden_mean[:, None] * weights).sum(axis=0)
