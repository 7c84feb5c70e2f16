"""Short vectors that tell the pictures of one set apart, and change little when a picture is altered."""

from __future__ import annotations

from itertools import product

import numpy as np
import scipy.linalg

from .resampling import MAX_CROP, WHOLE, resampled

_GRID = 18
_LENGTH = 48
_SAMPLED_PICTURES = 1000
_TRIALS = 3000
_MAX_TRIALS_A_PICTURE = 20
_BLOCK = 1024
_MARGIN = 0.055  # left out on each side, since a copy may lack it

# How much of the top, bottom, left and right is cut off. No crop is far from one of these.
_CROPS = np.array(list(product((MAX_CROP / 4, 3 * MAX_CROP / 4), repeat=4)))
CROPS_EITHER_WAY = np.vstack([WHOLE, _CROPS, -_CROPS])


class Describer:
    """A linear discriminant, learned from the set: its classes are the pictures, each with altered versions of it.

    Among parts that all look nearly alike, it thus ignores what they share and magnifies the rest.
    """

    def __init__(self, levels: np.ndarray, rows: np.ndarray) -> None:
        self._levels = levels
        random = np.random.default_rng(0)
        sample = levels[random.permutation(rows)[:_SAMPLED_PICTURES]]
        plain = _patterns(sample, WHOLE)
        rounds = range(min(_TRIALS // len(sample), _MAX_TRIALS_A_PICTURE))
        changes = np.vstack([_patterns(_altered(sample, random), _crop_errors(sample, random)) - plain for _ in rounds])
        self._mean = plain.mean(axis=0)
        between, within = _covariance(plain - self._mean, 1e-3), _covariance(changes, 0.05)
        directions = scipy.linalg.eigh(between, within)[1][:, -_LENGTH:]
        self._projection = directions.astype(np.float32)
        altered = np.quantile(np.square(changes @ self._projection).sum(axis=1), 0.99)
        unrelated = 2 * (plain @ self._projection).var(axis=0).sum()
        # The squared distance past which a picture is hardly a copy. Real changes can exceed the trial ones.
        self.reach = float(max(4 * altered, unrelated / 10))

    def describe(self, rows: np.ndarray, crop: np.ndarray) -> np.ndarray:
        """The descriptors of the pictures with `crop` cut off, or added where it is negative."""
        descriptors = np.empty((len(rows), _LENGTH), np.float32)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            descriptors[block] = (_patterns(self._levels[rows[block]], crop) - self._mean) @ self._projection
        return descriptors


def _patterns(levels: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """A smooth grid over the middle of each picture, with brightness and contrast taken out."""
    spans = np.repeat(1 - crop[..., 0::2] - crop[..., 1::2], 2, axis=-1)
    grids = resampled(levels.astype(np.float32), crop + _MARGIN * spans, (_GRID, _GRID), 0.6).reshape(len(levels), -1)
    grids -= grids.mean(axis=1, keepdims=True)
    grids /= np.sqrt(np.einsum("ij,ij->i", grids, grids))[:, None] + 1
    return np.asarray(grids)


def _altered(levels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    gain = np.exp(random.normal(0.05, 0.2, (len(levels), 1, 1)))
    gamma = np.exp(random.normal(0, 0.1, (len(levels), 1, 1)))
    return np.asarray(np.clip(255 * gain * (levels / 255) ** gamma + random.normal(0, 1, levels.shape), 0, 255))


def _crop_errors(levels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """What is left of a crop after the nearest of `CROPS_EITHER_WAY` is undone."""
    return random.uniform(-MAX_CROP / 4, MAX_CROP / 4, (len(levels), 4))


def _covariance(deviations: np.ndarray, shrinkage: float) -> np.ndarray:
    covariance = (deviations.T @ deviations).astype(np.float64) / len(deviations)
    return np.asarray(covariance + (shrinkage * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance)))
