"""A small network, trained on the set itself, that says from an input's pixel what the target has there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .maps import SIDE, blur, input_features, target_maps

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


@dataclass(frozen=True)
class Predictor:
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


def train(inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> Predictor:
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
    _descend(first, second, features, detail, steps // 2, rng)
    # The second round leaves out the pairs that contradict the rest, which are mostly the wrong ones.
    agreement = (_product(np.maximum(_product(features, first), 0), second) * detail).mean(axis=(1, 2))
    usual = np.median(agreement)
    kept = agreement >= min(usual, _SHARE_OF_USUAL_AGREEMENT * usual)
    features, detail, lightness = features[kept], detail[kept], lightness[kept]
    _descend(first, second, features, detail, steps, rng)

    hidden = np.maximum(_product(features, first), 0)
    outputs = _ridge(hidden, detail), _ridge(hidden[:, :count], lightness[:, :count])
    weights = first[:-1] / deviation[:, None]
    bias = first[-1] - (mean[:, None] * weights).sum(axis=0)
    return Predictor(weights, bias, *(np.hstack(part) for part in zip(*outputs, strict=True)))


def _sample(
    input_small: np.ndarray, target_small: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` pixels from anywhere, then as many from near the target's edges, where a fault shows."""
    detail, lightness, edges = target_maps(target_small)
    nearness = np.cumsum(blur(edges, 4), dtype=np.float64)
    near_edges = np.searchsorted(nearness, rng.random(count) * nearness[-1])
    down, across = np.divmod(np.concatenate([rng.integers(SIDE * SIDE, size=count), near_edges]), SIDE)
    wanted = np.vstack([SIDE * detail[:, down, across], lightness[down, across]])
    return input_features(input_small)[:, down, across].T, wanted.T


def _descend(
    first: np.ndarray,
    second: np.ndarray,
    features: np.ndarray,
    wanted: np.ndarray,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """Adam on the squared error. It changes both layers in place."""
    features, wanted = features.reshape(-1, features.shape[2]), wanted.reshape(-1, wanted.shape[2])
    moments = [(np.zeros_like(layer), np.zeros_like(layer)) for layer in (first, second)]
    for step, batch in enumerate(rng.integers(len(features), size=(steps, _BATCH))):
        pixels = features[batch]
        hidden = np.maximum(pixels @ first, 0)
        error = hidden @ second - wanted[batch]
        gradients = pixels.T @ ((error @ second.T) * (hidden > 0)), hidden.T @ error
        rate = _LEARNING_RATE * (1 - step / steps) * (1 - 0.99 ** (step + 1)) ** 0.5
        for layer, gradient, (mean, square) in zip((first, second), gradients, moments, strict=True):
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
