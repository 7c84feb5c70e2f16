"""Pictures with one painted dot, so that a test can tell whether all fields of a sample moved together."""

import numpy as np
import pandas as pd
from painted import save
from PIL import Image

import seqloader as sl

DOT_FIELDS = {
    "inputs": sl.Image("Photo", background="black"),
    "targets": (
        sl.Image("Lines", "grayscale", background="black"),
        sl.Mask("Mask", ignore_id=255),
        sl.Points("Dot", max_count=2),
    ),
    "weights": sl.Image("Weight", "grayscale"),
}
_STORED_TURNS = {1: 0, 6: 1, 3: 2, 8: 3}  # by EXIF orientation


def dotted_manifest(folder, sizes, *, turned=False):
    """A row for each size, with a white 7×7 dot near the middle. `turned` stores the photos on their sides."""
    rng, records = np.random.default_rng(0), []
    for row, (height, width) in enumerate(sizes):
        y, x = int(height * rng.uniform(0.3, 0.7)), int(width * rng.uniform(0.3, 0.7))
        dot = np.zeros((height, width), np.uint8)
        dot[y - 3 : y + 4, x - 3 : x + 4] = 255
        exif = Image.Exif()
        exif[0x0112] = list(_STORED_TURNS)[row % 4] if turned else 1
        photo = np.rot90(np.dstack([dot] * 3), _STORED_TURNS[exif[0x0112]])
        pictures = {"Lines": dot, "Mask": dot // 255, "Weight": dot, "Large": dot.repeat(2, 0).repeat(2, 1)}
        paths = {column: save(folder / column / f"{row}.png", pixels) for column, pixels in pictures.items()}
        paths["Photo"] = save(folder / "Photo" / f"{row}.png", photo, exif=exif)
        records.append({**paths, "Dot": [[x, y]]})
    return pd.DataFrame(records)


def centre(picture):
    """The x and y of the dot."""
    mass = picture[..., 0].astype(np.float64)
    y, x = np.indices(mass.shape)
    return np.array([(mass * x).sum(), (mass * y).sum()]) / mass.sum()


def count_aligned(sequence, *, tolerance=0.3):
    """Assert that each point is on its dot in all fields. Returns how many dots were whole, and so were measured."""
    whole = 0
    for photos, (lines, masks, points), weights in sequence:
        assert np.isnan(points[:, 1]).all()
        for photo, line, mask, (point, _), weight in zip(photos, lines, masks, points, weights, strict=True):
            dot = mask == 1
            if np.isnan(point).any():
                continue
            x, y = np.rint(point).astype(int).clip(0, np.array(dot.shape[1::-1]) - 1)
            assert dot[y, x, 0] and photo[y, x, 0] > 0.3 and line[y, x, 0] > 0.3 and weight[y, x, 0] > 0.3
            rows, columns, _ = np.nonzero(dot)
            around = mask[max(rows.min() - 2, 0) : rows.max() + 3, max(columns.min() - 2, 0) : columns.max() + 3]
            if around.shape[:2] == (np.ptp(rows) + 5, np.ptp(columns) + 5) and not (around == 255).any():
                whole += 1
                for picture in (photo, line, weight):
                    np.testing.assert_allclose(centre(picture), point, atol=tolerance)
                np.testing.assert_allclose(centre(dot), point, atol=tolerance + 0.9)
    return whole
