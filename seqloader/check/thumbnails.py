"""Small pictures for the report's page, as data URLs."""

from __future__ import annotations

import base64
import io

import cv2
import numpy as np
from PIL import Image

from ..images.prepare.resize import resize
from .geometry import Edges, find_ink, find_strokes, thickness
from .pictures import Picture, resized, shrunk

_SIDE = 256
_ON_EDGE = (30, 64, 175)
_OFF_EDGE = (234, 88, 12)


def thumbnail(picture: Picture, *, drawing: bool) -> str:
    small = shrunk(picture.pixels, _SIDE)
    if drawing:
        small = resize(picture.pixels, (small.shape[0], small.shape[1]), "lines")
    elif 0 < small.max() < 32:  # a mask of small ids would look black
        small = small * (255 // small.max())
    return _data_url(small)


def overlay(render: Picture, drawing: Picture) -> str:
    """The strokes over a pale copy of the render: blue where they lie on its edges, and orange elsewhere."""
    ink = find_ink(drawing.pixels)
    scale = _SIDE / max(ink.shape)
    size = tuple(max(1, round(side * scale)) for side in ink.shape)
    gray = cv2.cvtColor(resized(render.pixels, size), cv2.COLOR_RGB2GRAY)
    canvas = np.dstack([gray // 2 + 128] * 3)
    if ink.any():
        strokes = find_strokes(ink, min(thickness(ink), 8), max_points=None)
        threshold = 0  # Shrinking makes a thin stroke faint, and enlarging blurs it.
        if scale > 1:
            threshold = 127
        on_edge = Edges(render, ink.shape).under(strokes)
        for chosen, color in ((on_edge, _ON_EDGE), (~on_edge, _OFF_EDGE)):
            marks = np.zeros(ink.shape, np.uint8)
            marks[strokes.down[chosen], strokes.across[chosen]] = 255
            canvas[resized(marks, size) > threshold] = color
    return _data_url(canvas)


def _data_url(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
