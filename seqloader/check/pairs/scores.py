"""How well one target fits its input: as it is, turned, moved, and inverted."""

from __future__ import annotations

from functools import cache

import numpy as np

from .maps import SIDE, dot, fine_detail, target_maps, unit
from .predictor import Predictor

MAP_LENGTH = 6 * SIDE * SIDE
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


def score(
    predictor: Predictor, features: np.ndarray, target: np.ndarray, sketch_length: int
) -> tuple[tuple[float, ...], np.ndarray]:
    """One value of `SCORE_DTYPE`, and sketches of the expected and the observed maps, to compare with other rows."""
    predicted = predictor(features)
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
    return rng.permutation(MAP_LENGTH), rng.choice(np.array([-1, 1], np.float32), MAP_LENGTH)


def _sketch(maps: np.ndarray, length: int) -> np.ndarray:
    """A count sketch: `length` bytes that keep cosines, but for an error of one over the root of `length`."""
    order, signs = _scrambling()
    folded = (maps.ravel()[order] * signs).reshape(-1, length).sum(axis=0)
    return np.rint(unit(folded) * (_SKETCH_LEVEL * length**0.5)).clip(-127, 127).astype(np.int8)


def cosines(expected: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Between sketches, by input and target. Their sums are whole numbers under 2**24, so exact in any order."""
    products = expected.astype(np.float32) @ observed.astype(np.float32).T
    products /= _SKETCH_LEVEL**2 * expected.shape[1]
    return products


def paired_cosines(expected: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Between sketches at the same positions."""
    products = np.einsum("ij,ij->i", expected, observed, dtype=np.int32).astype(np.float32)
    return products / (_SKETCH_LEVEL**2 * expected.shape[1])
