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
