"""The built-in parts as a folder of pictures."""

from __future__ import annotations

import colorsys
from itertools import product

import numpy as np
from PIL import Image

from .. import storage
from ..concurrency import progress_bar
from ..errors import ConfigError, require_count
from .parts import CLASSES
from .render import render

_SMALLEST_SIZE = 16
_LARGEST_SIZE = 2048
_GOLDEN_ANGLE = 137.5078  # steps of it spread any number of views evenly, and never repeat one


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
        folder: The pictures go into this folder or URL. Files of the same names are replaced, and others are left.
        classes: This many of the 8 built-in classes are drawn.
        parts: Each class gets this many parts.
        angles: Each part is drawn from this many angles.
        size: Each picture has this height and width, from 16 to 2048.
        seed: This picks the parts' dimensions, colours and views.
    """
    if require_count("classes", classes) > len(CLASSES):
        raise ConfigError(f"classes is {classes}, but {len(CLASSES)} are built in. Ask for more parts instead.")
    if require_count("size", size, _SMALLEST_SIZE) > _LARGEST_SIZE:
        raise ConfigError(f"size must be at most {_LARGEST_SIZE}, but is {size}.")
    parts, angles = require_count("parts", parts), require_count("angles", angles)
    seed = require_count("seed", seed, 0)
    root = storage.absolute(folder)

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
