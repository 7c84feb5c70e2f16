"""The fields that are no pictures: numbers and arrays, class labels, and noise."""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, SampleError, listed, require_choice, require_count
from ..manifest import natural_key, with_columns
from .field import ColumnField, Field, ReadFunction, Table, View, parse_shape, parse_view, refuse_big_endian

_SMALLEST_MAP = 8  # A smaller array in a picture's proportions is more likely a matrix.
_BOX_NAME = re.compile(r"box|(\b|_)(rects?|rois?|x_?(min|0|1)?|left)(\b|_)", re.IGNORECASE)
_ROWS_LOOKED_AT = 256
_ALLOW_NAN = "If the loss or the model handles it, pass allow_nan=True to the Values"


@dataclass(frozen=True)
class ValuesTable(Table):
    values: np.ndarray

    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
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
        name: The field's key in a transform's sample. It is the column's name by default, and no two fields may share
            one.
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
        self.dtype = self.raw_dtype = self.shape = None
        if dtype is not None:
            self.dtype = _parse_number_type(dtype)
        if raw_dtype is not None:
            refuse_big_endian(raw_dtype)
            self.raw_dtype = _parse_number_type(raw_dtype)
        if shape is not None:
            self.shape = parse_shape("shape", shape)

    def read_table(self, df: pd.DataFrame, earlier: ValuesTable | None) -> ValuesTable:
        df = with_columns(df, self.columns)
        values = self.join_columns([self._column(df[column]) for column in self.columns])
        dtype = self.dtype
        if dtype is None and earlier is not None:  # Keras would silently truncate floats that follow integers.
            dtype = earlier.values.dtype.name
        return ValuesTable(self.convert(values, dtype))

    def _column(self, cells: pd.Series) -> np.ndarray:
        values = _stacked(cells)
        if not self.allow_nan and (gaps := np.isnan(values).any(axis=tuple(range(1, values.ndim)))).any():
            raise ManifestError(
                f"Row {gaps.argmax()}, column {cells.name!r}: the cell is empty or holds NaN, as in {gaps.sum()} of "
                f"{len(gaps)} rows. Fill those in or drop them. {_ALLOW_NAN}."
            )
        return values

    def accept_read(self, result: Any) -> np.ndarray:
        try:
            array = np.asarray(result)
        except ValueError:  # Its rows differ in length.
            array = np.array(None)
        if array.dtype.kind not in "biuf":
            raise SampleError(f"became {result!r:.60} in read=", "Return a number or an array of numbers.")
        # A copy, because it may be a part of the user's own array, and a transform may change it in place.
        return self.convert(array[None].astype(array.dtype.newbyteorder("=")), self.dtype)[0, ...]

    def refuse_staying(
        self, value: np.ndarray, table: ValuesTable | None, picture_sizes: Collection[tuple[int, ...]]
    ) -> None:
        if self.fixed:
            return
        if _is_map(value.shape, picture_sizes):
            likeness = "a map. Read it with Image or Mask"
        elif value.ndim >= 2 and value.shape[-1] == 2:
            likeness = "points. Read them with Points"
        elif self._are_boxes(value[None] if table is None else table.values[:_ROWS_LOOKED_AT]):
            likeness = "boxes. Read all four corners of each with Points"
        else:
            return
        raise ConfigError(
            f"The pictures move, but {self} of the shape {value.shape} would stay behind, and looks like {likeness}, "
            "or pass fixed=True to the Values if it does not lie on the pictures."
        )

    def _are_boxes(self, rows: np.ndarray) -> bool:
        """Four numbers may as well be features, one-hot classes or a line of a camera's matrix."""
        if rows.ndim < 2 or rows.shape[-1] not in (4, 5):
            return False
        if rows.shape[-1] == 5:  # with a class or a score
            return "box" in self.name.lower()
        boxes = rows.reshape(-1, 4)
        boxes = boxes[(boxes > 0).any(axis=1)]  # The others are padding.
        if not len(boxes) or np.isin(boxes, (0, 1)).all() or not (boxes[:, 2:] > 0).all():
            return "box" in self.name.lower()
        are_corners = (boxes[:, :2] >= 0).all() and (boxes[:, :2] < boxes[:, 2:]).all()
        return bool(rows.ndim > 2 or are_corners or _BOX_NAME.search(self.name))

    def join_columns(self, columns: list[np.ndarray]) -> np.ndarray:
        """The values of some rows, from those of each column."""
        if len({column.shape for column in columns}) > 1:
            raise ManifestError(f"The columns {self.columns} hold arrays of different shapes. Read each alone.")
        if isinstance(self.column, list):
            return np.stack(columns, axis=1)
        return columns[0]

    def convert(self, rows: np.ndarray, dtype: str | None) -> np.ndarray:
        """The values of some rows in this field's shape, and in `dtype` if one is given."""
        if rows.dtype.kind == "f" and not self.allow_nan and np.isnan(rows).any():
            raise SampleError("holds NaN", f"{_ALLOW_NAN}.")
        if self.shape is not None:
            if rows[0].size != np.prod(self.shape):
                raise ConfigError(
                    f"Column {self.name!r} has {rows[0].size} values a row, but shape={self.shape} "
                    f"needs {np.prod(self.shape)}."
                )
            rows = rows.reshape(len(rows), *self.shape)
        if dtype is None or dtype == rows.dtype:
            return rows
        with np.errstate(invalid="ignore"):
            converted = rows.astype(dtype)
        if converted.dtype.kind != "f" and not np.array_equal(converted, rows):
            raise ConfigError(f'Column {self.name!r} has values that {dtype} cannot hold. Pass dtype="float32".')
        return converted


def _is_map(shape: tuple[int, ...], picture_sizes: Collection[tuple[int, ...]]) -> bool:
    if len(shape) < 2 or np.prod(shape) == 1:
        return False
    if shape[:2] in picture_sizes or shape[1:] in picture_sizes:
        return True
    height, width = shape[:2]
    return min(height, width) >= _SMALLEST_MAP and all(height * size[1] == width * size[0] for size in picture_sizes)


def _as_array(cell: Any) -> np.ndarray:
    """Parquet gives a matrix as a vector of vectors. What is no array of numbers gets the dtype object."""
    try:
        array = np.asarray(np.nan if cell is None or cell is pd.NA else cell)
        if array.dtype == object and array.ndim:
            return np.array([_as_array(item) for item in array])
    except ValueError:  # Its rows differ in length.
        return np.array(None)
    return array


def _stacked(cells: pd.Series) -> np.ndarray:
    values = cells.to_numpy()
    if values.dtype.kind not in "biuf":
        arrays = [_as_array(cell) for cell in values]
        for row, array in enumerate(arrays):
            place = f"Row {row}, column {cells.name!r}"
            if array.dtype.kind not in "biuf":
                raise ManifestError(f"{place}: {values[row]!r:.60} is not a number or an array of numbers.")
            if array.shape != arrays[0].shape:
                raise ManifestError(
                    f"{place}: the array has the shape {array.shape}, but row 0 has {arrays[0].shape}. "
                    "Pad them to one shape."
                )
        values = np.stack(arrays)
    return values


def _parse_number_type(dtype: Any) -> str:
    try:
        if np.dtype(dtype).kind in "biuf":
            return str(np.dtype(dtype).name)
    except TypeError:
        pass
    raise ConfigError(f'dtype must be a number type such as "float32", but is {dtype!r}.')


@dataclass(frozen=True)
class LabelTable(Table):
    ids: np.ndarray
    classes: list[Any] | None
    one_hot_width: int | None

    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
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
        name: The field's key in a transform's sample. It is the column's name by default, and no two fields may share
            one.
        view: In a sequence with `views=`, a number picks the view that the value comes from, which is view 0 by
            default. "all" adds an axis of all views after the batch axis.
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
        super().__init__(column, name, view=view)
        self.classes = _parse_classes(classes)
        self.one_hot = one_hot

    def read_table(self, df: pd.DataFrame, earlier: LabelTable | None) -> LabelTable:
        """The column as ids. Classes that `earlier` rows had keep theirs."""
        df = with_columns(df, self.columns)
        cells = df[self.column]
        self._refuse(cells.isna().to_numpy(), cells, "is empty. Fill it in, or drop the row")
        if cells.dtype == object:
            complaint = "is a list, but a Label is one class. For several, read a column of 0-or-1 vectors with Values"
            self._refuse(np.array([self._is_list(cell) for cell in cells]), cells, complaint)
        classes = self._class_list(cells, earlier)
        if classes is None:
            ids = self._integers(cells)
            count = self._class_count(ids, earlier)
        else:
            ids = pd.Index(classes, dtype=object).get_indexer(cells.astype(object))
            self._refuse(ids < 0, cells, f"is not among the classes {listed(classes)}. Add it to classes=")
            count = len(classes)
        if self.one_hot or self.classes:
            self._refuse((ids < 0) | (ids >= count), cells, f"is not from 0 to {count - 1}. Set classes=")
        one_hot_width = None
        if self.one_hot:
            one_hot_width = count
        return LabelTable(ids.astype(np.int64), classes, one_hot_width)

    def _is_list(self, cell: Any) -> bool:
        if isinstance(cell, tuple):  # It may be the name of a class.
            return not isinstance(self.classes, list)
        return not isinstance(cell, Hashable)

    def _class_count(self, ids: np.ndarray, earlier: LabelTable | None) -> int:
        if isinstance(self.classes, int):
            return self.classes
        if earlier and earlier.one_hot_width:
            return earlier.one_hot_width
        return int(ids.max()) + 1

    def _class_list(self, cells: pd.Series, earlier: LabelTable | None) -> list[Any] | None:
        """None where the cells are the ids."""
        if isinstance(self.classes, list):
            return self.classes
        if self.classes is not None:
            return None
        known = []
        if earlier and earlier.classes:
            known = earlier.classes
        if not isinstance(cells.dtype, pd.CategoricalDtype) or cells.cat.categories.dtype.kind in "iu":
            return known or None
        seen = set(known)
        return known + [category for category in cells.cat.categories if category not in seen]

    def _integers(self, cells: pd.Series) -> np.ndarray:
        numbers = cells.to_numpy()
        if numbers.dtype == object:
            numbers = np.array(numbers.tolist())
        if numbers.dtype.kind not in "biuf" or numbers.ndim != 1:
            raise ConfigError(
                f"Column {self.column!r} holds {cells.iloc[0]!r}, not an integer, so its ids could differ "
                f"between splits. Pass Label({self.column!r}, classes=sl.class_names(df, {self.column!r})) "
                "with the whole manifest, or make the column Categorical before you split it."
            )
        self._refuse(numbers % 1 != 0, cells, "is not a whole number. Read it with Values")
        return numbers.astype(np.int64)

    def _refuse(self, wrong: np.ndarray, cells: pd.Series, complaint: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            cell = cells.iloc[[row]].tolist()[0]
            raise ManifestError(f"Row {row}, column {self.column!r}: the label {cell!r:.80} {complaint}.")


def _parse_classes(classes: Any) -> list[Any] | int | None:
    if classes is None:
        return None
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        return require_count("classes", classes)
    if isinstance(classes, set | frozenset):  # A set's order differs from run to run.
        classes = sorted(classes, key=lambda name: natural_key(str(name)))
    names = [name.item() if isinstance(name, np.generic) else name for name in classes]
    if not names or not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
        raise ConfigError(f"classes must name each class once, but is {listed(names)}.")
    return names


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
        self.shape = parse_shape("shape", shape)
        self.distribution = distribution
        self.name, self.view = name, parse_view(view)

    def read_table(self, df: pd.DataFrame, earlier: Any) -> NoiseTable:
        return NoiseTable(self.shape, self.distribution)
