"""A depth-buffer renderer: one view of a part, shaded and as a wireframe."""

from __future__ import annotations

import cv2
import numpy as np

from .solids import Face

_OVERSAMPLING = 3
_SUBPIXEL_BITS = 4
_SHARE_OF_FRAME = 0.92
_LIGHT = np.array([-0.45, -0.7, 0.55])  # from the viewer's upper left
_NOTHING = -1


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
