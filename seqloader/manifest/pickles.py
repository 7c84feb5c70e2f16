"""Manifests as pickled DataFrames: written so that any pandas opens them, and read without running their code.

Nothing on the allow-list imports, evaluates, opens or unpickles what its arguments name. Where the real callable
would, or would trust its arguments with raw memory, a narrower stand-in takes its place.
"""

from __future__ import annotations

import datetime
import inspect
import io
import math
import pathlib
import pickle
import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.compat.pickle_compat import Unpickler

from .formats import METADATA_KEY, FormatError, check_shape, metadata, recorded_path_columns

_HOLDS_OBJECTS = 0x3F  # the dtype flags that tell NumPy to treat items as pointers
_NEEDS_INIT = 0x08  # the one of them that text dtypes have too
_TEXT_DTYPE_TAKES_NA_VALUE = "na_value" in inspect.signature(pd.StringDtype).parameters  # from pandas 2.3


def write_pickle(df: pd.DataFrame, path_columns: list[str]) -> bytes:
    """Text is stored as Python strings, so that any pandas opens it, with or without pyarrow."""
    index = _portable_index(df.index)
    columns = {name: _portable_column(df[name], index) for name in df.columns}
    state = {"_typ": "dataframe", "_attrs": {**df.attrs, METADATA_KEY: metadata(path_columns)}}
    try:
        return pickle.dumps(_Call(pd.DataFrame, columns, index, state=state), protocol=4)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise FormatError(f"would hold a cell that cannot be pickled ({error}). Drop its column.") from None


class _Call:
    """Pickles as a call to a public constructor, which outlives pandas' internal classes."""

    def __init__(self, function: Any, *arguments: Any, state: Any = None) -> None:
        self._reduced = (function, arguments, state)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _is_default_text(dtype: object) -> bool:
    return isinstance(dtype, pd.StringDtype) and dtype.na_value is not pd.NA


def _portable_index(index: pd.Index) -> Any:
    if isinstance(index, pd.RangeIndex):
        return _Call(pd.RangeIndex, index.start, index.stop, index.step, None, False, index.name)
    if _is_default_text(index.dtype):
        return _Call(pd.Index, index.tolist(), None, False, index.name)
    return index


def _portable_column(cells: pd.Series, index: Any) -> Any:
    if _is_default_text(cells.dtype):
        return cells.tolist()
    if cells.dtype == object:
        return _Call(pd.Series, cells.to_numpy(), index, "object")
    if isinstance(cells.dtype, pd.CategoricalDtype) and _is_default_text(cells.cat.categories.dtype):
        return _Call(pd.Categorical, cells.tolist(), cells.cat.categories.tolist(), cells.cat.ordered)
    if isinstance(cells.dtype, pd.api.extensions.ExtensionDtype):
        return cells.array
    return cells.to_numpy()


def read_pickle(data: bytes, trust: bool) -> tuple[pd.DataFrame, list[str] | None]:
    """The DataFrame, and its path columns if the file names them."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about how old pandas and NumPy pickled
            if trust:
                df = pd.read_pickle(io.BytesIO(data))
            else:
                df = _RestrictedUnpickler(data).load()
        if not isinstance(df, pd.DataFrame):
            raise FormatError(f"holds a {type(df).__name__}. Expected a pickled pandas DataFrame.")
        check_shape(*df.shape)
        if any(len(cells.array) != len(df) for _, cells in df.items()):
            raise ValueError("its columns differ in length")
        return df, recorded_path_columns(df.attrs.pop(METADATA_KEY, None))
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise FormatError(
            f"is cut off, damaged or from a pandas that this one cannot read ({type(error).__name__}: "
            f"{str(error)[:200]}). Copy it again, or save it as Parquet where it was made."
        ) from None


def _refused(action: str) -> FormatError:
    return FormatError(
        f"was refused, because it {action}, and a pickle can run any code. If you trust its source, pass trust=True."
    )


class _RestrictedUnpickler(Unpickler):
    """pandas' own reader of old pickles, held to an allow-list.

    It is the pure Python unpickler because only that lets each step be checked, not just each name.
    """

    dispatch: ClassVar[dict[int, Any]] = dict(Unpickler.dispatch)

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")
        self._size = len(data)
        self._shared: list[object] = []

    def find_class(self, module: str, name: str) -> Any:
        key = (_FORMER_MODULES.get(module, module), name)
        if module.startswith("pandas.") and name in _PUBLIC_MODULES:
            key = (_PUBLIC_MODULES[name], name)
        if key in _STAND_INS:
            return _STAND_INS[key]
        if name not in _ALLOWED.get(key[0], "").split():
            raise _refused(f"calls {module[:100]}.{name[:100]}")
        found = super().find_class(*key)
        self._shared.append(found)
        return found

    def get_extension(self, code: int) -> None:
        raise _refused("calls a registered pickle extension")

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype):
            _check_dtype_state(target, state)
        elif isinstance(target, np.ndarray):
            _check_array_state(target, state)
        elif callable(target) or any(target is shared for shared in self._shared) or not _has_state(target):
            raise _refused(f"changes a {type(target).__name__} that it does not own")
        if isinstance(target, pd.api.extensions.ExtensionArray) and type(state) is tuple and len(state) == 2:
            self.stack[-1] = (*state, {})  # pandas 3 leaves out the empty attributes that pandas 2 expects
        Unpickler.dispatch[pickle.BUILD[0]](self)
        if isinstance(target, pd.ArrowDtype):  # its private attributes differ between pandas 2 and 3
            vars(target).update(vars(pd.ArrowDtype(target.pyarrow_dtype)))

    def _reduce(self) -> None:
        if self.stack[-2] is pd.StringDtype and not _TEXT_DTYPE_TAKES_NA_VALUE:
            self.stack[-1] = self.stack[-1][:1]
        Unpickler.dispatch[pickle.REDUCE[0]](self)
        # A RangeIndex of any length costs nothing until a column is broadcast along it.
        if isinstance(self.stack[-1], pd.RangeIndex):
            check_shape(len(self.stack[-1]))

    def _bytearray(self) -> None:
        # The standard step allocates whatever length the file claims.
        length = int.from_bytes(self.read(8), "little")
        if length > self._size:
            raise pickle.UnpicklingError("pickle data was truncated")
        self.append(bytearray(self.read(length)))

    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.REDUCE[0]] = _reduce
    dispatch[pickle.BYTEARRAY8[0]] = _bytearray


def _has_state(target: object) -> bool:
    of_pandas = type(target).__module__.partition(".")[0] == "pandas" and target is not pd.NaT
    return of_pandas or isinstance(target, datetime.tzinfo)


def _check_dtype_state(dtype: np.dtype, state: Any) -> None:
    _, _, subarray, names, fields, size, _, flags = state[:8]
    structured = (subarray, names, fields) != (None, None, None) or dtype.kind == "V"
    if dtype.hasobject:
        flags_fit = flags & _HOLDS_OBJECTS == _HOLDS_OBJECTS
    else:
        flags_fit = flags & _HOLDS_OBJECTS in (0, _NEEDS_INIT)
    if structured or not flags_fit or size not in (-1, dtype.itemsize) or dtype.isbuiltin == 1:
        raise _refused("holds a structured or altered NumPy dtype")


def _check_array_state(array: np.ndarray, state: Any) -> None:
    shape, dtype, _, items = state[-4:]
    expected_length = math.prod(shape)
    if not dtype.hasobject:  # Objects come as a list, and anything else as bytes.
        expected_length *= dtype.itemsize
    if array.size or len(items) != expected_length:
        raise _refused("holds an array whose shape does not fit its data")


_ALLOWED = {
    "builtins": "slice complex set frozenset object",
    "collections": "OrderedDict",
    "datetime": "date time datetime timedelta timezone",
    "dateutil.tz.tz": "tzutc tzoffset",
    "decimal": "Decimal",
    "numpy": "dtype",
    "pandas": (
        "DataFrame Series Index RangeIndex MultiIndex CategoricalIndex DatetimeIndex TimedeltaIndex NA "
        "Categorical CategoricalDtype StringDtype ArrowDtype BooleanDtype DatetimeTZDtype Timestamp Timedelta "
        "Int8Dtype Int16Dtype Int32Dtype Int64Dtype UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype "
        "Float32Dtype Float64Dtype Interval IntervalDtype IntervalIndex"
    ),
    "pandas.arrays": (
        "ArrowExtensionArray ArrowStringArray StringArray BooleanArray IntegerArray FloatingArray "
        "DatetimeArray TimedeltaArray IntervalArray"
    ),
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.interval": "__pyx_unpickle_IntervalMixin",
    "pandas._libs.tslibs.offsets": "Day Hour Minute Second",
    "pandas._libs.tslibs.timedeltas": "_timedelta_unpickle",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.core.arrays.string_arrow": "ArrowStringArrayNumpySemantics",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.indexes.datetimes": "_new_DatetimeIndex",
    "pandas.core.indexes.frozen": "FrozenList",
    "pandas.core.indexes.interval": "_new_IntervalIndex",
    "pandas.core.indexes.numeric": "Int64Index UInt64Index Float64Index",
    "pandas.core.internals.blocks": "new_block",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pyarrow.lib": "type_for_alias py_buffer timestamp",
}
# Older versions of pandas pickle their public classes under the names of private modules.
_PUBLIC_MODULES = {name: module for module in ("pandas", "pandas.arrays") for name in _ALLOWED[module].split()}
_FORMER_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pandas.core.internals": "pandas.core.internals.managers",
    "pathlib._local": "pathlib",
}


class _ArrayToken:
    """Calling `numpy.ndarray` could turn bytes into object pointers, so a pickle gets only this for it."""

    def __new__(cls, *arguments: object, **keywords: object) -> _ArrayToken:
        raise _refused("calls numpy.ndarray")


def _empty_array(kind: object, shape: object, dtype: object) -> np.ndarray:
    if kind is not _ArrayToken:
        raise _refused("makes an array of an unknown type")
    return np.empty(0, np.int8)


def _plain(dtype: Any) -> np.dtype:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise _refused("makes Python objects from raw bytes")
    return dtype


def _scalar(dtype: Any, data: Any) -> Any:
    if isinstance(data, str):
        data = data.encode("latin1")
    if not data:
        return _plain(dtype).type()
    return np.frombuffer(data, _plain(dtype))[0]


def _array_from_buffer(data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    if not isinstance(data, bytes | bytearray):
        raise _refused("makes an array from another object's memory")
    flat = np.frombuffer(bytearray(data), _plain(dtype))
    if order == "K" and axes is not None:
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=order)


def _arrow_array(parts: Any) -> pa.Array:
    kind, length, nulls, offset, buffers, children, dictionary = parts
    if children or dictionary is not None:
        raise _refused("holds a nested Arrow array")
    array = pa.Array.from_buffers(kind, length, buffers, nulls, offset)
    array.validate(full=True)
    return array


def _bytes_of(kind: type) -> Callable[..., Any]:
    def make(data: Any = b"", encoding: Any = "latin1") -> Any:
        if not isinstance(data, str | bytes) or encoding not in ("latin1", "latin-1"):
            raise _refused("makes bytes from something other than bytes")
        if isinstance(data, str):
            data = data.encode("latin1")
        return kind(data)

    return make


def _instance(kind: Any, base: Any, state: Any) -> Any:
    if base not in (object, datetime.tzinfo):
        raise _refused("rebuilds an object on an unknown base")
    return base.__new__(kind)


def _zone(key: Any, *_: object) -> ZoneInfo:
    return ZoneInfo(key)


def _pytz_zone(key: Any, *_: object) -> datetime.tzinfo:
    """pandas 2 uses pytz, which pandas 3 no longer installs."""
    if find_spec("pytz"):
        return import_module("pytz").timezone(key)
    return ZoneInfo(key)


def _attribute(owner: Any, name: Any) -> Callable[..., ZoneInfo]:
    if owner is not _zone or name != "_unpickle":
        raise _refused("calls builtins.getattr")
    return _zone


def _path_of(flavour: type[pathlib.PurePath]) -> Callable[..., pathlib.PurePath]:
    # A concrete path of another operating system cannot be made here.
    kind = pathlib.Path if isinstance(pathlib.Path(), flavour) else flavour
    return lambda *pieces: kind(*pieces)


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _ArrayToken,
    ("numpy._core.multiarray", "_reconstruct"): _empty_array,
    ("numpy._core.multiarray", "scalar"): _scalar,
    ("numpy._core.numeric", "_frombuffer"): _array_from_buffer,
    ("pandas._libs.tslibs.nattype", "__nat_unpickle"): lambda *_: pd.NaT,
    ("pandas._libs.tslibs.nattype", "_nat_unpickle"): lambda *_: pd.NaT,
    ("pyarrow.lib", "_restore_array"): _arrow_array,
    ("pyarrow.lib", "chunked_array"): lambda chunks, kind: pa.chunked_array(chunks, kind),
    ("builtins", "bytes"): _bytes_of(bytes),
    ("builtins", "bytearray"): _bytes_of(bytearray),
    ("_codecs", "encode"): _bytes_of(bytes),
    ("builtins", "getattr"): _attribute,
    ("copyreg", "_reconstructor"): _instance,
    ("zoneinfo", "ZoneInfo"): _zone,
    ("pytz", "_p"): _pytz_zone,
    ("pytz", "_UTC"): lambda: datetime.UTC,
    ("pytz", "FixedOffset"): lambda minutes: datetime.timezone(datetime.timedelta(minutes=minutes)),
    ("pathlib", "PosixPath"): _path_of(pathlib.PurePosixPath),
    ("pathlib", "WindowsPath"): _path_of(pathlib.PureWindowsPath),
    ("pathlib", "PurePosixPath"): lambda *pieces: pathlib.PurePosixPath(*pieces),
    ("pathlib", "PureWindowsPath"): lambda *pieces: pathlib.PureWindowsPath(*pieces),
}
