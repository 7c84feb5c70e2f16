"""Exactly what a pickled manifest may name.

Nothing here imports, evaluates, opens or unpickles what its arguments name. Where the real callable would,
or would trust its arguments with raw memory, a narrower stand-in takes its place.
"""

from __future__ import annotations

import datetime
import pathlib
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa


class Refused(Exception):
    """The pickle asks for something outside the list. The message continues a sentence that starts with "it"."""


_NAMES = {
    "builtins": "slice complex set frozenset object",
    "collections": "OrderedDict",
    "datetime": "date time datetime timedelta timezone",
    "dateutil.tz.tz": "tzutc tzoffset",
    "decimal": "Decimal",
    "numpy": "dtype",
    "pandas": (
        "DataFrame Series Index RangeIndex MultiIndex CategoricalIndex DatetimeIndex TimedeltaIndex NA "
        "Categorical CategoricalDtype StringDtype ArrowDtype BooleanDtype DatetimeTZDtype Timestamp "
        "Int8Dtype Int16Dtype Int32Dtype Int64Dtype UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype "
        "Float32Dtype Float64Dtype Interval IntervalDtype IntervalIndex"
    ),
    "pandas.arrays": (
        "ArrowExtensionArray ArrowStringArray StringArray BooleanArray IntegerArray FloatingArray "
        "DatetimeArray TimedeltaArray IntervalArray"
    ),
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.interval": "Interval __pyx_unpickle_IntervalMixin",
    "pandas._libs.missing": "NA",
    "pandas._libs.tslibs.offsets": "Day Hour Minute Second",
    "pandas._libs.tslibs.timedeltas": "Timedelta _timedelta_unpickle",
    "pandas._libs.tslibs.timestamps": "Timestamp _unpickle_timestamp",
    "pandas.core.arrays.arrow.array": "ArrowExtensionArray",
    "pandas.core.arrays.boolean": "BooleanArray BooleanDtype",
    "pandas.core.arrays.categorical": "Categorical",
    "pandas.core.arrays.datetimes": "DatetimeArray",
    "pandas.core.arrays.floating": "FloatingArray Float32Dtype Float64Dtype",
    "pandas.core.arrays.integer": (
        "IntegerArray Int8Dtype Int16Dtype Int32Dtype Int64Dtype UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype"
    ),
    "pandas.core.arrays.interval": "IntervalArray",
    "pandas.core.arrays.string_": "StringArray StringDtype",
    "pandas.core.arrays.string_arrow": "ArrowStringArray ArrowStringArrayNumpySemantics",
    "pandas.core.arrays.timedeltas": "TimedeltaArray",
    "pandas.core.dtypes.dtypes": "CategoricalDtype DatetimeTZDtype ArrowDtype IntervalDtype",
    "pandas.core.frame": "DataFrame",
    "pandas.core.indexes.base": "Index _new_Index",
    "pandas.core.indexes.category": "CategoricalIndex",
    "pandas.core.indexes.datetimes": "DatetimeIndex _new_DatetimeIndex",
    "pandas.core.indexes.frozen": "FrozenList",
    "pandas.core.indexes.interval": "IntervalIndex _new_IntervalIndex",
    "pandas.core.indexes.multi": "MultiIndex",
    "pandas.core.indexes.numeric": "Int64Index UInt64Index Float64Index",
    "pandas.core.indexes.range": "RangeIndex",
    "pandas.core.indexes.timedeltas": "TimedeltaIndex",
    "pandas.core.internals.blocks": "new_block",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pandas.core.series": "Series",
    "pyarrow.lib": "type_for_alias py_buffer timestamp",
}
ALLOWED = {(module, name) for module, names in _NAMES.items() for name in names.split()}

_BYTE_ENCODINGS = ("latin1", "latin-1")


class _ArrayToken:
    """Calling `numpy.ndarray` could turn bytes into object pointers, so a pickle gets only this for it."""

    def __new__(cls, *arguments: object, **keywords: object) -> _ArrayToken:
        raise Refused("calls numpy.ndarray")


def _empty_array(kind: object, shape: object, dtype: object) -> np.ndarray:
    if kind is not _ArrayToken:
        raise Refused("makes an array of an unknown type")
    return np.empty(0, np.int8)


def _plain(dtype: Any) -> np.dtype:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise Refused("makes Python objects from raw bytes")
    return dtype


def _scalar(dtype: Any, data: Any) -> Any:
    if isinstance(data, str):
        data = data.encode("latin1")
    if not data:
        return _plain(dtype).type()
    return np.frombuffer(data, _plain(dtype))[0]


def _array_from_buffer(data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    if not isinstance(data, bytes | bytearray):
        raise Refused("makes an array from another object's memory")
    flat = np.frombuffer(bytearray(data), _plain(dtype))
    if order == "K" and axes is not None:
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=order)


def _arrow_array(parts: Any) -> pa.Array:
    kind, length, nulls, offset, buffers, children, dictionary = parts
    if children or dictionary is not None:
        raise Refused("holds a nested Arrow array")
    array = pa.Array.from_buffers(kind, length, buffers, nulls, offset)
    array.validate(full=True)
    return array


def _bytes_of(kind: type) -> Callable[..., Any]:
    def make(data: Any = b"", encoding: Any = "latin1") -> Any:
        if not isinstance(data, str | bytes) or encoding not in _BYTE_ENCODINGS:
            raise Refused("makes bytes from something other than bytes")
        if isinstance(data, str):
            data = data.encode("latin1")
        return kind(data)

    return make


def _instance(kind: Any, base: Any, state: Any) -> Any:
    if base not in (object, datetime.tzinfo):
        raise Refused("rebuilds an object on an unknown base")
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
        raise Refused("calls builtins.getattr")
    return _zone


def _path_of(flavour: type[pathlib.PurePath]) -> Callable[..., pathlib.PurePath]:
    # A concrete path of another operating system cannot be made here.
    kind = flavour
    if isinstance(pathlib.Path(), flavour):
        kind = pathlib.Path
    return lambda *pieces: kind(*pieces)


STAND_INS: dict[tuple[str, str], Any] = {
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

FORMER_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pandas.core.internals": "pandas.core.internals.managers",
    "pathlib._local": "pathlib",
}
