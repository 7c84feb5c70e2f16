"""The built-in classes of parts. Each function draws one part's dimensions from a generator.

The solids of a part overlap or step, and are never flush: a joint within one surface would get a line.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from .solids import Face, circle, extrude, polygon, rectangle, star


def nut(rng: Generator) -> list[Face]:
    height, bore = rng.uniform(0.45, 0.95), circle(rng.uniform(0.38, 0.58))
    faces = extrude(star([1] * 6), 0, height, bore)
    if rng.random() < 0.5:
        faces += extrude(circle(rng.uniform(1.15, 1.3)), 0, 0.16, circle(0.7))
    return faces


def bolt(rng: Generator) -> list[Face]:
    length, head = rng.uniform(1.8, 3.2), rng.uniform(0.6, 0.9)
    shank = extrude(circle(rng.uniform(0.56, 0.64)), -length, 0, axis="x")
    if rng.random() < 0.5:
        return shank + extrude(star([1] * 6), 0, head, axis="x")
    socket_floor = extrude(circle(0.7), 0.05, 0.5 * head, axis="x")
    return shank + socket_floor + extrude(circle(0.9), 0, 1.4 * head, star([0.55] * 6), axis="x")


def bracket(rng: Generator) -> list[Face]:
    length, height, width = rng.uniform(1.2, 2, 3)
    wall, hole = rng.uniform(0.14, 0.26), rng.uniform(0.2, 0.32)
    foot = extrude(rectangle(wall, 0.15, length, width - 0.15), 0, wall, circle(hole, 0.62 * length, width / 2))
    back = extrude(rectangle(0, 0, width, height), 0, wall, circle(hole, width / 2, 0.62 * height), axis="x")
    return foot + back


def gear(rng: Generator) -> list[Face]:
    teeth, root, height = int(rng.integers(6, 11)), rng.uniform(0.68, 0.78), rng.uniform(0.22, 0.45)
    return extrude(star([root, root, 1, 1] * teeth), 0, height, circle(rng.uniform(0.2, 0.38)))


def flange(rng: Generator) -> list[Face]:
    plate, neck = rng.uniform(0.14, 0.24), rng.uniform(0.38, 0.5)
    tube = extrude(circle(neck), 0, rng.uniform(0.5, 0.9), circle(neck - 0.14))
    holes = [circle(0.13, x, y) for x, y in star([0.74] * int(rng.integers(3, 7))).points]
    return extrude(circle(1), 0, plate, circle(neck - 0.05), *holes) + tube


def beam(rng: Generator) -> list[Face]:
    side, web, inner = rng.uniform(0.6, 1), rng.uniform(0.1, 0.18), rng.uniform(0.68, 0.8)
    half = [(side, -1), (side, -inner), (web, -inner), (web, inner), (side, inner), (side, 1)]
    return extrude(polygon(*half, *[(-x, -y) for x, y in half]), 0, rng.uniform(1.5, 3.2), axis="x")


def pulley(rng: Generator) -> list[Face]:
    rim, groove, bore = rng.uniform(0.12, 0.2), rng.uniform(0.45, 0.9), circle(rng.uniform(0.18, 0.35))
    faces = extrude(circle(rng.uniform(0.5, 0.62)), -rim - 0.12, groove + rim + 0.12, bore, axis="x")
    for start in (-rim, groove):
        faces += extrude(circle(1), start, start + rim, circle(0.45), axis="x")
    return faces


def lever(rng: Generator) -> list[Face]:
    length, small, height = rng.uniform(2.4, 3.4), rng.uniform(0.6, 0.8), rng.uniform(0.8, 1.3)
    tip = length - 0.8 * small
    arm = polygon((0.75, -0.55), (tip, -0.5 * small), (tip, 0.5 * small), (0.75, 0.55))
    return (
        extrude(circle(1), 0, height, circle(0.6))
        + extrude(arm, 0.25 * height, 0.7 * height)
        + extrude(circle(small, length), 0, height, circle(0.55 * small, length))
    )


CLASSES: dict[str, Callable[[np.random.Generator], list[Face]]] = {
    make.__name__.title(): make for make in (nut, bolt, bracket, gear, flange, beam, pulley, lever)
}
