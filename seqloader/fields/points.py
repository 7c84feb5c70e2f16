"""Key points, which follow their picture wherever it moves."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import ManifestError, require_count
from ..images import PixelSettings
from ..images.resizing import fit_windows
from ..images.settings import Size
from ..manifest import with_columns
from .field import ALL_VIEWS, ColumnField, View
from .values import ValuesTable


class Points(ColumnField):
    """A field that reads key points, and gives them as float32 `(batch, points, 2)`.

    The points follow every resize, pad, patch and built-in transform. Unused entries, and points that have left the
    picture, are NaN.

    Args:
        column: Each cell of this column is an `(N, 2)` list of x and y, in the pixels of the sample's first picture,
            upright. (0, 0) is the centre of the top left pixel.
        max_count: Every row is padded to this many points, and a row with more is an error. Without it, all rows must
            have the same number.
        name: The field's key in a transform's sample. It is the column's name by default, and no two fields may share
            one.
        view: In a sequence with `views=`, a number picks that one view. By default, as with "all", the array has an
            axis of all views after the batch axis.
    """

    kind = "points"
    default_view = ALL_VIEWS
    holds_points = True

    def __init__(
        self, column: str, *, max_count: int | None = None, name: str | None = None, view: View | None = None
    ) -> None:
        super().__init__(column, name, view=view)
        self.max_count = None
        if max_count is not None:
            self.max_count = require_count("max_count", max_count)

    def read_table(self, df: pd.DataFrame, earlier: ValuesTable | None) -> ValuesTable:
        df = with_columns(df, self.columns)
        cells = [self._parse(row, cell) for row, cell in enumerate(df[self.column].tolist())]
        if self.max_count is not None:
            count = self.max_count
        elif earlier is not None:
            count = earlier.values.shape[1]
        else:
            count = len(cells[0])
        table = np.full((len(cells), count, 2), np.nan, np.float32)
        for row, points in enumerate(cells):
            if len(points) > count or (self.max_count is None and len(points) < count):
                limit = f"max_count is {count}"
                if self.max_count is None:
                    limit = f"the first row has {count}"
                raise ManifestError(
                    f"Row {row}, column {self.column!r}: the cell has {len(points)} points, but {limit}. "
                    f"Pass max_count={max(count, *map(len, cells))}."
                )
            table[row, : len(points)] = points
        return ValuesTable(table)

    def _parse(self, row: int, cell: Any) -> np.ndarray:
        if isinstance(cell, str):
            raise ManifestError(
                f"Row {row}, column {self.column!r}: {cell!r:.60} is text, as from a CSV file, and no list of points. "
                f"Parse it with df[{self.column!r}].map(json.loads), or keep the manifest as Parquet."
            )
        try:
            points = np.array(list(cell), np.float32)  # Parquet gives a vector of vectors.
        except (TypeError, ValueError):
            points = None
        if points is not None and points.size == 0:
            return points.reshape(0, 2)
        if points is None or points.shape[1:] != (2,):
            raise ManifestError(
                f"Row {row}, column {self.column!r}: {cell!r:.60} is no list of points. "
                "Write them as [[x, y], ...], or as [] for none."
            )
        return points


def moved_points(points: np.ndarray, matrix: Any, size: Size) -> np.ndarray:
    """The points after a 2×3 affine `matrix` that leads into a picture of `size`. Those outside it become NaN."""
    matrix = np.asarray(matrix, np.float64)
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    inside = (moved >= -0.5) & (moved <= np.array(size[::-1]) - 0.5)
    moved[~inside.all(axis=-1)] = np.nan
    return moved.astype(np.float32)


def window_matrix(old: tuple[float, ...], new: tuple[float, ...]) -> list[list[float]]:
    """The matrix that maps one window `(top, left, height, width)` onto another."""
    down, across = new[2] / old[2], new[3] / old[3]
    return [
        [across, 0, new[1] - 0.5 + (0.5 - old[1]) * across],
        [0, down, new[0] - 0.5 + (0.5 - old[0]) * down],
    ]


def resized_points(points: np.ndarray, original_size: Size, settings: PixelSettings) -> np.ndarray:
    """The points of a picture once it has been brought to the size and fit of `settings`."""
    size = settings.size or original_size
    if settings.fit == "pad":
        points = moved_points(points, np.eye(2, 3), original_size)  # One beside the picture is not on its border.
    return moved_points(points, window_matrix(*fit_windows(original_size, size, settings.fit)), size)
