"""From the random numbers of a run to the matrices of its fused transforms.

These loops are compiled, and run as they stand where Numba does not work. As NumPy calls, their many small steps would
hold the GIL. Each `draws[n]` holds numbers from 0 to 1, and each `out[n]` becomes a 3×3 matrix.
"""

from __future__ import annotations

import math

import numpy as np


def mirrors(draws: np.ndarray, horizontal: bool, vertical: bool, out: np.ndarray) -> None:
    """The movements of `RandomFlip`, about the origin."""
    for n in range(len(out)):
        for i in range(3):
            for j in range(3):
                out[n, i, j] = i == j
        if horizontal and draws[n, 0] < 0.5:
            out[n, 0, 0] = -1
        if vertical and draws[n, 1] < 0.5:
            out[n, 1, 1] = -1


def warps(
    draws: np.ndarray,
    limits: tuple[float, float, float, float],
    scale: tuple[float, float],
    stretch: float,
    out: np.ndarray,
) -> None:
    """The movements of `RandomAffine`, about the origin, for a picture that is `stretch` times as wide as the first.

    `limits` are those of the turn and the shear in degrees, and of the shifts right and down in pixels.
    """
    for n in range(len(out)):
        turn = math.radians((2 * draws[n, 0] - 1) * limits[0])
        shear = math.tan(math.radians((2 * draws[n, 1] - 1) * limits[1]))
        right, down = (2 * draws[n, 2] - 1) * limits[2], (2 * draws[n, 3] - 1) * limits[3]
        zoom = scale[0] + draws[n, 4] * (scale[1] - scale[0])
        cos, sin = math.cos(turn) * zoom, math.sin(turn) * zoom
        out[n, 0, 0], out[n, 0, 1], out[n, 0, 2] = cos, (cos * shear - sin) * stretch, right
        out[n, 1, 0], out[n, 1, 1], out[n, 1, 2] = sin / stretch, sin * shear + cos, down
        out[n, 2, 0], out[n, 2, 1], out[n, 2, 2] = 0, 0, 1


def about_centre(movements: np.ndarray, height: int, width: int, out: np.ndarray) -> None:
    """Movements about the origin become the same ones about the centre of a picture."""
    centre = (width - 1) / 2, (height - 1) / 2
    for n in range(len(out)):
        for i in range(3):
            for j in range(3):
                out[n, i, j] = movements[n, i, j]
        for i in range(2):
            out[n, i, 2] += centre[i] - movements[n, i, 0] * centre[0] - movements[n, i, 1] * centre[1]


def products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """`left @ right`."""
    for n in range(len(out)):
        for i in range(3):
            for j in range(3):
                total = 0.0
                for k in range(3):
                    total += left[n, i, k] * right[n, k, j]
                out[n, i, j] = total


def color_changes(
    draws: np.ndarray,
    limits: tuple[float, float, float, float],
    luma: np.ndarray,
    out: np.ndarray,
    mean_gains: np.ndarray,
) -> None:
    """The `Mixing` of `ColorJitter`, whose `limits` are those of brightness, contrast, saturation and hue."""
    for n in range(len(out)):
        brightness = 1 + (2 * draws[n, 0] - 1) * limits[0]
        contrast = 1 + (2 * draws[n, 1] - 1) * limits[1]
        saturation = 1 + (2 * draws[n, 2] - 1) * limits[2]
        angle = 2 * math.pi * (2 * draws[n, 3] - 1) * limits[3]
        # By Rodrigues' formula, each row of a turn about the gray axis is this one, rolled.
        shared, around = (1 - math.cos(angle)) / 3, math.sin(angle) / math.sqrt(3)
        turn = shared + math.cos(angle), shared - around, shared + around
        for i in range(3):
            for j in range(3):
                out[n, i, j] = brightness * contrast * (saturation * turn[(j - i) % 3] + (1 - saturation) * luma[j])
        mean_gains[n] = brightness * (1 - contrast)
