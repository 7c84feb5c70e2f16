"""Extruded outlines, as the flat faces that bound them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_CIRCLE_SIDES = 32


@dataclass(frozen=True)
class Outline:
    points: np.ndarray  # (n, 2), counter-clockwise
    smooth: bool = False  # its corners stand for a curve, and get no line


@dataclass(frozen=True)
class Face:
    loops: list[np.ndarray]  # each (n, 3): the border, then any holes
    normal: np.ndarray
    curve: object = None  # shared by the faces that stand for one curved surface


def polygon(*corners: tuple[float, float]) -> Outline:
    return Outline(np.array(corners, float))


def rectangle(left: float, bottom: float, right: float, top: float) -> Outline:
    return polygon((left, bottom), (right, bottom), (right, top), (left, top))


def star(radii: list[float]) -> Outline:
    """Corners at even angles, each at its own distance from the centre."""
    turns = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    return Outline(np.stack([radii * np.cos(turns), radii * np.sin(turns)], axis=1))


def circle(radius: float, x: float = 0, y: float = 0) -> Outline:
    return Outline(star([radius] * _CIRCLE_SIDES).points + np.array([x, y]), smooth=True)


def extrude(border: Outline, start: float, end: float, *holes: Outline, axis: str = "z") -> list[Face]:
    """The solid between `start` and `end` along `axis`. Outlines lie in (x, y), (y, z) or (z, x)."""
    order = np.roll([0, 1, 2], "zxy".index(axis))

    def placed(points: np.ndarray, height: float) -> np.ndarray:
        return np.column_stack([points, np.full(len(points), height)])[:, order]

    def walls(outline: Outline, is_hole: bool) -> Iterator[Face]:
        points = outline.points
        if is_hole:
            points = points[::-1]
        steps = np.roll(points, -1, axis=0) - points
        normals = placed(steps[:, ::-1] * [1, -1] / np.hypot(*steps.T)[:, None], 0)
        low, high = placed(points, start), placed(points, end)
        quads = np.stack([low, np.roll(low, -1, axis=0), np.roll(high, -1, axis=0), high], axis=1)
        curve = None
        if outline.smooth:
            curve = object()
        return (Face([quad], normal, curve) for quad, normal in zip(quads, normals, strict=True))

    faces = [
        Face([placed(outline.points, height) for outline in (border, *holes)], np.array([0, 0, way])[order])
        for height, way in ((start, -1.0), (end, 1.0))
    ]
    faces += walls(border, is_hole=False)
    for hole in holes:
        faces += walls(hole, is_hole=True)
    return faces
