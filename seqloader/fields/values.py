"""The fields that are no pictures: numbers and arrays, class labels, key points and noise."""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, SampleError, listed, require_choice, require_count
from ..images.resizing import fit_windows
from ..images.settings import PixelSettings, Size
from ..manifest import natural_key, with_columns
from .field import ALL_VIEWS, ColumnField, Field, ReadFunction, Table, View, parse_number_type, parse_shape, parse_view

_SMALLEST_MAP = 8  # A smaller array in a picture's proportions is more likely a matrix.
_BOX_NAME = re.compile(r"box|(\b|_)(rects?|rois?|x_?(min|0|1)?|left)(\b|_)", re.IGNORECASE)
_ROWS_LOOKED_AT = 256
_ALLOW_NAN = "If the loss or the model handles it, pass allow_nan=True to the Values"


def _refuse(cells: pd.Series, wrong: Any, complaint: str) -> None:
    """Raise for the first of the cells that is `wrong`."""
    if np.any(wrong):
        row = int(np.argmax(wrong))
        raise ManifestError(f"Row {row}, column {cells.name!r}: {cells.tolist()[row]!r:.80} {complaint}.")


def _as_array(cell: Any) -> np.ndarray:
    """Parquet gives a matrix as a vector of vectors. What is no array of numbers gets another dtype."""
    try:
        array = np.asarray(np.nan if cell is None or cell is pd.NA else cell)
        if array.dtype == object and array.ndim:
            return np.array([_as_array(item) for item in array])
    except ValueError:  # Its rows differ in length.
        return np.array(None)
    return array


def _are_numbers(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf"


@dataclass(frozen=True)
class ValuesTable(Table):
    values: np.ndarray

    def take(self, rows: Sequence[int], generators: object) -> np.ndarray:
        return self.values.take(rows, axis=0)

    def identity(self) -> bytes:
        return self.values.astype("<f8").tobytes()


class Values(ColumnField):
    """A field that gives the numbers or arrays in a column, stacked along the batch axis.

    Args:
        column: The column that holds a number or an array in each row. A list of columns gives `(batch, columns)`.
        dtype: The values are converted to this number type, and keep their stored one by default. A value that an
            integer type cannot hold is an error.
        shape: Each row's values are reshaped to this.
        raw_dtype: The type of the numbers in a TFRecord feature that holds them as bare bytes.
        allow_nan: If true, NaN is handed on. By default it is an error, as it would make the loss NaN.
        fixed: If true, values that look like a map, points or boxes do not lie on the pictures. Otherwise they are
            refused where a transform or `patches=` would move the pictures without them.
        name: As in `Image`.
        read: A function that turns any cell into a number or an array. It is called when the row is loaded.
        view: In a sequence with `views=`, a number picks the view that the value comes from, which is view 0 by
            default. "all" adds an axis of all views after the batch axis.
    """

    kind = "values"

    def __init__(
        self,
        column: str | Sequence[str],
        *,
        dtype: Any = None,
        shape: int | tuple[int, ...] | None = None,
        raw_dtype: Any = None,
        allow_nan: bool = False,
        fixed: bool = False,
        name: str | None = None,
        read: ReadFunction | None = None,
        view: View | None = None,
    ) -> None:
        if isinstance(column, tuple | pd.Index):
            column = list(column)
        super().__init__(column, name, read, view)
        if read is not None and isinstance(column, list):
            raise ConfigError("read= gets one cell, but Values got a list of columns. Join them into one column.")
        if not self.columns:
            raise ConfigError("Values got an empty list of columns.")
        self.allow_nan, self.fixed = allow_nan, fixed
        self.dtype, self.raw_dtype = parse_number_type("dtype", dtype), parse_number_type("raw_dtype", raw_dtype)
        self.shape = None if shape is None else parse_shape("shape", shape)

    def read_table(self, df: pd.DataFrame, earlier: ValuesTable | None) -> ValuesTable:
        df = with_columns(df, self.columns)
        values = self.join_columns([self._stacked(df[column]) for column in self.columns])
        dtype = self.dtype
        if dtype is None and earlier is not None:  # Keras would silently truncate floats that follow integers.
            dtype = earlier.values.dtype.name
        return ValuesTable(self.convert(values, dtype))

    def _stacked(self, cells: pd.Series) -> np.ndarray:
        values = cells.to_numpy()
        if not _are_numbers(values):
            arrays = [_as_array(cell) for cell in values]
            _refuse(cells, [not _are_numbers(array) for array in arrays], "is not a number or an array of numbers")
            shape = arrays[0].shape
            _refuse(cells, [array.shape != shape for array in arrays], f"lacks the shape {shape} of row 0. Pad them")
            values = np.stack(arrays)
        if not self.allow_nan:
            gaps = np.isnan(values).any(axis=tuple(range(1, values.ndim)))
            _refuse(cells, gaps, f"is empty or holds NaN, as in {gaps.sum()} rows. Fill or drop them. {_ALLOW_NAN}")
        return values

    def accept_read(self, result: Any) -> np.ndarray:
        array = _as_array(result)
        if result is None or not _are_numbers(array):
            raise SampleError(f"became {result!r:.60} in read=", "Return a number or an array of numbers.")
        # A copy, because it may be a part of the user's own array, and a transform may change it in place.
        return self.convert(array[None].astype(array.dtype.newbyteorder("=")), self.dtype)[0, ...]

    def join_columns(self, columns: list[np.ndarray]) -> np.ndarray:
        """The values of some rows, from those of each column."""
        if len({column.shape for column in columns}) > 1:
            raise ManifestError(f"The columns {self.columns} hold arrays of different shapes. Read each alone.")
        return np.stack(columns, axis=1) if isinstance(self.column, list) else columns[0]

    def convert(self, rows: np.ndarray, dtype: str | None) -> np.ndarray:
        """The values of some rows in this field's shape, and in `dtype` if one is given."""
        if rows.dtype.kind == "f" and not self.allow_nan and np.isnan(rows).any():
            raise SampleError("holds NaN", f"{_ALLOW_NAN}.")
        if self.shape is not None:
            if rows[0].size != np.prod(self.shape):
                raise ConfigError(f"Column {self.name!r} has {rows[0].size} values a row, unlike shape={self.shape}.")
            rows = rows.reshape(len(rows), *self.shape)
        if dtype is None or dtype == rows.dtype:
            return rows
        with np.errstate(invalid="ignore"):
            converted = rows.astype(dtype)
        if converted.dtype.kind != "f" and not np.array_equal(converted, rows):
            raise ConfigError(f'Column {self.name!r} has values that {dtype} cannot hold. Pass dtype="float32".')
        return converted

    def refuse_staying(self, value: np.ndarray, table: Any, picture_sizes: Collection[tuple[int, ...]]) -> None:
        if self.fixed:
            return
        if _is_map(value.shape, picture_sizes):
            likeness = "a map. Read it with Image or Mask"
        elif value.ndim >= 2 and value.shape[-1] == 2:
            likeness = "points. Read them with Points"
        elif _are_boxes(value[None] if table is None else table.values[:_ROWS_LOOKED_AT], self.name):
            likeness = "boxes. Read all four corners of each with Points"
        else:
            return
        raise ConfigError(
            f"The pictures move, but {self} of the shape {value.shape} would stay behind, and looks like {likeness}, "
            "or pass fixed=True to the Values if it does not lie on the pictures."
        )


def _is_map(shape: tuple[int, ...], picture_sizes: Collection[tuple[int, ...]]) -> bool:
    if len(shape) < 2 or np.prod(shape) == 1:
        return False
    if shape[:2] in picture_sizes or shape[1:] in picture_sizes:
        return True
    height, width = shape[:2]
    return min(height, width) >= _SMALLEST_MAP and all(height * size[1] == width * size[0] for size in picture_sizes)


def _are_boxes(rows: np.ndarray, name: str) -> bool:
    """Four numbers may as well be features, one-hot classes or a line of a camera's matrix."""
    if rows.ndim < 2 or rows.shape[-1] not in (4, 5):  # The fifth is a class or a score.
        return False
    boxes = rows.reshape(-1, rows.shape[-1])
    boxes = boxes[(boxes > 0).any(axis=1)]  # The others are padding.
    if rows.shape[-1] == 5 or np.isin(boxes, (0, 1)).all() or not (boxes[:, 2:] > 0).all():
        return "box" in name.lower()
    are_corners = (boxes[:, :2] >= 0).all() and (boxes[:, :2] < boxes[:, 2:]).all()
    return bool(rows.ndim > 2 or are_corners or _BOX_NAME.search(name))


@dataclass(frozen=True)
class LabelTable(Table):
    ids: np.ndarray
    classes: list[Any] | None  # None where the cells are the ids
    one_hot_width: int | None

    def take(self, rows: Sequence[int], generators: object) -> np.ndarray:
        ids = self.ids.take(rows)
        if self.one_hot_width is None:
            return ids
        return np.asarray(ids[:, None] == np.arange(self.one_hot_width), np.float32)

    def identity(self) -> bytes:
        return self.ids.astype("<f8").tobytes()


class Label(ColumnField):
    """A field that reads one class for each row, and gives int64 ids as `(batch,)`.

    Args:
        column: The column that holds the classes. Integers are used as they are stored. Text needs `classes` or a
            Categorical column, so that the ids agree between splits.
        classes: The classes in the order of their ids, as `class_names` gives them. For a column of integer ids, it may
            be the number of classes.
        one_hot: If true, the field gives float32 one-hot vectors as `(batch, classes)`.
        name: As in `Image`.
        view: As in `Values`.
    """

    kind = "label"

    def __init__(
        self,
        column: str,
        *,
        classes: Iterable[Any] | int | None = None,
        one_hot: bool = False,
        name: str | None = None,
        view: View | None = None,
    ) -> None:
        super().__init__(column, name, None, view)
        self.classes = None if classes is None else _parse_classes(classes)
        self.one_hot = one_hot

    def read_table(self, df: pd.DataFrame, earlier: LabelTable | None) -> LabelTable:
        """The column as ids. Classes that `earlier` rows had keep theirs."""
        cells = with_columns(df, self.columns)[self.column]
        _refuse(cells, cells.isna(), "is an empty label. Fill it in, or drop the row")
        if cells.dtype == object:
            complaint = "is a list, but a Label is one class. For several, read a column of 0-or-1 vectors with Values"
            _refuse(cells, [self._is_list(cell) for cell in cells], complaint)
        classes = self.classes or _categories(cells, earlier) or (earlier.one_hot_width if earlier else None)
        if isinstance(classes, list):
            ids = pd.Index(classes, dtype=object).get_indexer(cells.astype(object))
            _refuse(cells, ids < 0, f"is not among the classes {listed(classes)}. Add it to classes=")
            names, count = classes, len(classes)
        else:
            ids = _integers(cells)
            names, count = None, classes or int(ids.max()) + 1
        if self.one_hot or self.classes:
            _refuse(cells, (ids < 0) | (ids >= count), f"is not from 0 to {count - 1}. Set classes=")
        return LabelTable(ids.astype(np.int64), names, count if self.one_hot else None)

    def _is_list(self, cell: Any) -> bool:
        if isinstance(cell, tuple):  # It may be the name of a class.
            return not isinstance(self.classes, list)
        return not isinstance(cell, Hashable)


def _parse_classes(classes: Any) -> list[Any] | int:
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        return require_count("classes", classes)
    if isinstance(classes, set | frozenset):  # A set's order differs from run to run.
        classes = sorted(classes, key=lambda name: natural_key(str(name)))
    names = [name.item() if isinstance(name, np.generic) else name for name in classes]
    if not names or not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
        raise ConfigError(f"classes must name each class once, but is {listed(names)}.")
    return names


def _categories(cells: pd.Series, earlier: LabelTable | None) -> list[Any]:
    """The earlier classes, and then any new ones of a Categorical column that holds no ids."""
    known = earlier.classes if earlier and earlier.classes else []
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.categories.dtype.kind not in "iu":
        return list(dict.fromkeys([*known, *cells.cat.categories]))
    return known


def _integers(cells: pd.Series) -> np.ndarray:
    numbers, column = cells.to_numpy(), repr(cells.name)
    if numbers.dtype == object:
        numbers = np.array(numbers.tolist())
    if not _are_numbers(numbers) or numbers.ndim != 1:
        raise ConfigError(
            f"Column {column} holds {cells.iloc[0]!r}, not an integer, so its ids could differ between splits. "
            f"Pass Label({column}, classes=sl.class_names(df, {column})) with the whole manifest, or make the column "
            "Categorical before you split it."
        )
    _refuse(cells, numbers % 1 != 0, "is not a whole number. Read it with Values")
    return numbers.astype(np.int64)


class Points(ColumnField):
    """A field that reads key points, and gives them as float32 `(batch, points, 2)`.

    The points follow every resize, pad, patch and built-in transform. Unused entries, and points that have left the
    picture, are NaN.

    Args:
        column: Each cell of this column is an `(N, 2)` list of x and y, in the pixels of the sample's first picture,
            upright. (0, 0) is the centre of the top left pixel.
        max_count: Every row is padded to this many points, and a row with more is an error. Without it, all rows must
            have the same number.
        name: As in `Image`.
        view: As in `Image`.
    """

    kind = "points"
    default_view = ALL_VIEWS
    holds_points = True

    def __init__(
        self, column: str, *, max_count: int | None = None, name: str | None = None, view: View | None = None
    ) -> None:
        super().__init__(column, name, None, view)
        self.max_count = None if max_count is None else require_count("max_count", max_count)

    def read_table(self, df: pd.DataFrame, earlier: ValuesTable | None) -> ValuesTable:
        cells = with_columns(df, self.columns)[self.column]
        complaint = f"is text, as from a CSV file. Parse it with df[{self.column!r}].map(json.loads), or use Parquet"
        _refuse(cells, [isinstance(cell, str) for cell in cells], complaint)
        arrays = [_as_array(cell) for cell in cells]
        malformed = [array.size > 0 and (array.shape[1:] != (2,) or not _are_numbers(array)) for array in arrays]
        _refuse(cells, malformed, "is no list of points. Write them as [[x, y], ...], or as [] for none")
        counts = np.array([array.size // 2 for array in arrays])
        count = self.max_count or (earlier.values.shape[1] if earlier else counts[0])
        misfits = counts > count if self.max_count else counts != count
        _refuse(cells, misfits, f"does not fit rows of {count} points. Pass max_count={max(count, counts.max())}")
        table = np.full((len(cells), count, 2), np.nan, np.float32)
        for row, array in enumerate(arrays):
            table[row, : counts[row]] = array.reshape(-1, 2)
        return ValuesTable(table)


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


@dataclass(frozen=True, eq=False)
class NoiseTable(Table):
    shape: tuple[int, ...]
    distribution: str

    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
        if self.distribution == "normal":
            return np.stack([rng.standard_normal(self.shape, dtype=np.float32) for rng in generators])
        return np.stack([rng.random(self.shape, dtype=np.float32) for rng in generators])

    def identity(self) -> bytes:
        return b""


class Noise(Field):
    """A field of random float32 values, as `(batch, *shape)`.

    Every sample gets its own. They are new in each epoch of training, and fixed in the other modes.

    Args:
        shape: The values of one sample have this shape. One number gives a vector of that length.
        distribution: "normal" has mean 0 and standard deviation 1, and "uniform" is from 0 up to 1.
        name: The field's key in a transform's sample. Fields with different names get independent values.
        view: In a sequence with `views=`, "all" adds an axis of views, and gives each view values of its own.
    """

    kind = "noise"

    def __init__(
        self,
        shape: int | tuple[int, ...],
        *,
        distribution: str = "normal",
        name: str = "noise",
        view: View | None = None,
    ) -> None:
        require_choice("distribution", distribution, ("normal", "uniform"))
        self.shape, self.distribution = parse_shape("shape", shape), distribution
        self.name, self.view = name, parse_view(view)

    def read_table(self, df: pd.DataFrame, earlier: Any) -> NoiseTable:
        return NoiseTable(self.shape, self.distribution)
