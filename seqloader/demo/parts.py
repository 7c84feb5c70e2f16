"""The built-in 3D parts: extruded outlines, a depth-buffer renderer, and the folder of pictures that it draws."""

import colorsys
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from .. import storage
from ..concurrency import progress_bar
from ..errors import ConfigError, SampleError, require_count
from ..images import decode, read_image_file
from ..manifest import has_image_suffix

_SMALLEST_SIZE = 16
_LARGEST_SIZE = 2048
_GOLDEN_ANGLE = 137.5078  # steps of it spread any number of views evenly, and never repeat one

_CIRCLE_SIDES = 32

_OVERSAMPLING = 3
_SUBPIXEL_BITS = 4
_SHARE_OF_FRAME = 0.92
_LIGHT = np.array([-0.45, -0.7, 0.55])  # from the viewer's upper left
_NOTHING = -1


def draw_parts(
    folder: storage.PathLike,
    *,
    classes: int = 8,
    parts: int = 5,
    angles: int = 6,
    size: int = 96,
    seed: int = 0,
) -> str:
    """Draw the built-in parts, and return the full path of their folder.

    Each view is an RGB render in `Class/model/Angle N/name.png` and a gray wireframe, dark on white, in
    `Class/wireframe/Angle N/name.png`. A picture depends on its path, `size` and `seed` alone.

    Args:
        folder: The folder or URL to draw into. It may hold earlier built-in parts, but no other pictures.
        classes: How many of the 8 built-in classes to draw.
        parts: The number of parts in each class.
        angles: The number of views of each part.
        size: The height and width of each picture, from 16 to 2048.
        seed: Picks the parts' dimensions, colours and views.
    """
    if require_count("classes", classes) > len(CLASSES):
        raise ConfigError(f"classes is {classes}, but {len(CLASSES)} are built in. Ask for more parts instead.")
    if require_count("size", size, _SMALLEST_SIZE) > _LARGEST_SIZE:
        raise ConfigError(f"size must be at most {_LARGEST_SIZE}, but is {size}.")
    parts, angles = require_count("parts", parts), require_count("angles", angles)
    seed = require_count("seed", seed, 0)
    root = storage.absolute(folder)
    _refuse_other_pictures(root)

    with progress_bar("Drawing parts", classes * parts * angles, "views") as bar:
        for (kind, name), part in product(enumerate(list(CLASSES)[:classes]), range(1, parts + 1)):
            rng = np.random.default_rng((seed, kind, part))
            faces = CLASSES[name](rng)
            color = 240 * np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.15, 0.5), 1))
            for angle in range(1, angles + 1):
                azimuth = 20 + _GOLDEN_ANGLE * (angle - 1) + rng.uniform(-8, 8)
                pictures = render(faces, azimuth, rng.uniform(22, 52), color, size)
                for side, pixels in zip(("model", "wireframe"), pictures, strict=True):
                    path = storage.join(root, name, side, f"Angle {angle}", f"{name.lower()}-{part}.png")
                    with storage.atomic_write(path, durable=False) as file:
                        Image.fromarray(pixels).save(file, "PNG")
                bar.update()
    return root


def _refuse_other_pictures(root: str) -> None:
    if not storage.is_folder(root):
        return
    for name in storage.list_files(root, recursive=True):
        if has_image_suffix(name) and "/." not in f"/{name}" and not _is_drawn_part(root, name):
            raise ConfigError(
                f"{root} holds other pictures, such as {name}, and the built-in parts would be mixed with them. "
                "Draw into a new folder."
            )


def _is_drawn_part(root: str, name: str) -> bool:
    """Whether the file has the name of a built-in view, and is like one: square, with a white corner."""
    match = re.fullmatch(r"(\w+)/(?:model|wireframe)/Angle \d+/(\w+)-\d+\.png", name)
    if not match or match[1] not in CLASSES or match[2] != match[1].lower():
        return False
    try:
        pixels = decode(read_image_file(storage.join(root, name))).pixels
    except SampleError:  # Drawing it again mends it.
        return True
    return pixels.shape[0] == pixels.shape[1] and bool((pixels[[0, 0, -1, -1], [0, -1, 0, -1]] == 255).any())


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


# Each function below draws the dimensions of one class's part. Its solids overlap or step, and are never flush,
# since a joint within one surface would get a line.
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


CLASSES: dict[str, Callable[[Generator], list[Face]]] = {
    make.__name__.title(): make for make in (nut, bolt, bracket, gear, flange, beam, pulley, lever)
}


def render(
    faces: list[Face], azimuth: float, elevation: float, color: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The RGB render and the gray wireframe, as uint8. Both come from one depth buffer, so they align.

    A line runs wherever two visible surfaces meet, or one meets the background. That gives the feature and
    silhouette edges, and no hidden ones.
    """
    camera = _camera(azimuth, elevation)
    normals = np.array([face.normal for face in faces]) @ camera.T
    nearest = _nearest_faces(faces, normals, camera, size * _OVERSAMPLING)

    # Each table has one more entry at its end, which _NOTHING picks.
    brightness = 0.62 + 0.38 * normals @ _LIGHT
    colors = np.vstack([brightness[:, None] * color, [255, 255, 255]]).astype(np.uint8)
    first_faces: dict[object, int] = {}
    surfaces = [first_faces.setdefault(face.curve or index, index) for index, face in enumerate(faces)]

    shown = np.array([*surfaces, _NOTHING], np.int16)[nearest]
    square = np.ones((3, 3), np.uint8)
    on_line = cv2.dilate(shown, square) != cv2.erode(shown, square)
    # Two samples wide so far. Widen to a whole pixel, evenly on both sides.
    ink = cv2.dilate(on_line.astype(np.uint8) * 255, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    shaded = cv2.resize(colors.take(nearest, axis=0), (size, size), interpolation=cv2.INTER_AREA)
    return shaded, 255 - cv2.resize(ink, (size, size), interpolation=cv2.INTER_AREA)


def _camera(azimuth: float, elevation: float) -> np.ndarray:
    """Its rows point right, down and at the viewer. Angles are in degrees."""
    turn, tilt = np.radians([azimuth, elevation])
    towards = np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)])
    right = np.array([-np.sin(turn), np.cos(turn), 0])
    return np.stack([right, np.cross(right, towards), towards])


def _nearest_faces(faces: list[Face], normals: np.ndarray, camera: np.ndarray, side: int) -> np.ndarray:
    """For each sample of a square frame that the part fills, the index of the face that is seen there."""
    corners = np.concatenate([face.loops[0] for face in faces]) @ camera.T
    low, high = corners.min(axis=0), corners.max(axis=0)
    scale = _SHARE_OF_FRAME * (side - 1) / (high - low)[:2].max()
    projection, offset = camera.T * scale, (side - 1) / 2 - scale * (low + high) / 2

    nearest = np.full((side, side), _NOTHING, np.int16)
    heights = np.full((side, side), -np.inf, np.float32)
    steps = np.arange(side, dtype=np.float32)
    for index in np.flatnonzero(normals[:, 2] > 1e-3):
        loops = [loop @ projection + offset for loop in faces[index].loops]
        left, top, far = loops[0].min(axis=0).tolist()
        right, bottom, near = loops[0].max(axis=0).tolist()
        rows, columns = slice(int(top), int(bottom) + 2), slice(int(left), int(right) + 2)
        inside = np.zeros(nearest[rows, columns].shape, np.uint8)
        outlines = [(loop[:, :2] - (columns.start, rows.start)) * 2**_SUBPIXEL_BITS for loop in loops]
        cv2.fillPoly(inside, [outline.round().astype(np.int32) for outline in outlines], 1, shift=_SUBPIXEL_BITS)

        x, y, z = loops[0][0].tolist()
        slope_x, slope_y = (normals[index, :2] / normals[index, 2]).tolist()
        plane = z - slope_x * (steps[columns] - x) - slope_y * (steps[rows, None] - y)
        # Samples on the border lie just outside the face, where a steep plane is far from it.
        height = np.minimum(np.maximum(plane, far), near)
        in_front = inside.view(bool) & (height > heights[rows, columns])
        np.copyto(heights[rows, columns], height, where=in_front)
        nearest[rows, columns][in_front] = index
    return nearest
