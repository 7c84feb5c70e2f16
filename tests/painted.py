"""Images painted with their row number, so that a test can tell which row reached the model."""

import numpy as np
import pandas as pd
from PIL import Image


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return str(path)


def painted_manifest(folder, rows, *, size=(8, 8), classes=4, first=0):
    """Up to 256 pairs in the default layout: render i is filled with i, and its wireframe with 255 - i."""
    records = []
    for number in range(first, first + rows):
        name, class_name = f"part{number}", f"class{number % classes}"
        render = np.full((*size, 3), number, np.uint8)
        wireframe = np.full(size, 255 - number, np.uint8)
        records.append(
            {
                "Model": save(folder / class_name / "model" / "Angle 1" / f"{name}.png", render),
                "Wireframe": save(folder / class_name / "wireframe" / "Angle 1" / f"{name}.png", wireframe),
                "Class": class_name,
                "Angle": "Angle 1",
                "Name": name,
                "Id": number,
            }
        )
    return pd.DataFrame(records)


def numbers(images):
    """The number that each image of a batch is painted with."""
    corners = np.asarray(images)[:, 0, 0, 0]
    return (np.rint(corners * 255) if corners.dtype.kind == "f" else corners).astype(int).tolist()


def epoch_numbers(sequence):
    return [number for batch in sequence for number in numbers(batch[0])]


def random_manifest(folder, rows, *, size=(12, 12)):
    """Pairs of random pixels. A wireframe is its render's red channel, and a mask is 1 where that is bright."""
    rng = np.random.default_rng(0)
    records = []
    for number in range(rows):
        render = rng.integers(0, 256, (*size, 3), dtype=np.uint8)
        pictures = {"Model": render, "Wireframe": render[..., 0], "Mask": (render[..., 0] > 127).astype(np.uint8)}
        paths = {column: save(folder / column / f"{number}.png", pixels) for column, pixels in pictures.items()}
        records.append({**paths, "Id": number})
    return pd.DataFrame(records)


def flat(batches):
    """Every array of a nested batch, or of a list of batches."""
    if isinstance(batches, dict):
        return flat([batches[key] for key in sorted(batches)])
    if isinstance(batches, tuple | list):
        return [array for item in batches for array in flat(item)]
    return [np.asarray(batches)]


def assert_same(batches, others):
    for array, other in zip(flat(batches), flat(others), strict=True):
        np.testing.assert_array_equal(array, other, strict=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
