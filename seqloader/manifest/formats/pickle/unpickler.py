"""An unpickler that builds a DataFrame and runs nothing else."""

from __future__ import annotations

import datetime
import inspect
import io
import math
import pickle
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.compat.pickle_compat import Unpickler

from ..limits import check_shape
from .allow_list import ALLOWED, FORMER_MODULES, STAND_INS, Refused

_HOLDS_OBJECTS = 0x3F  # the dtype flags that tell NumPy to treat items as pointers
_NEEDS_INIT = 0x08  # the one of them that text dtypes have too
_TEXT_DTYPE_TAKES_NA_VALUE = "na_value" in inspect.signature(pd.StringDtype).parameters  # from pandas 2.3


class RestrictedUnpickler(Unpickler):
    """pandas' own reader of old pickles, held to an allow-list.

    It is the pure Python unpickler because only that lets each step be checked, not just each name.
    """

    dispatch: ClassVar[dict[int, Any]] = dict(Unpickler.dispatch)

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")
        self._size = len(data)
        self._shared: list[object] = []

    def find_class(self, module: str, name: str) -> Any:
        key = (FORMER_MODULES.get(module, module), name)
        if key in STAND_INS:
            return STAND_INS[key]
        if key not in ALLOWED:
            raise Refused(f"calls {module[:100]}.{name[:100]}")
        found = super().find_class(*key)
        self._shared.append(found)
        return found

    def get_extension(self, code: int) -> None:
        raise Refused("calls a registered pickle extension")

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype):
            _check_dtype_state(target, state)
        elif isinstance(target, np.ndarray):
            _check_array_state(target, state)
        elif callable(target) or any(target is shared for shared in self._shared) or not _has_state(target):
            raise Refused(f"changes a {type(target).__name__} that it does not own")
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
        raise Refused("holds a structured or altered NumPy dtype")


def _check_array_state(array: np.ndarray, state: Any) -> None:
    shape, dtype, _, items = state[-4:]
    expected_length = math.prod(shape)
    if not dtype.hasobject:  # Objects come as a list, and anything else as bytes.
        expected_length *= dtype.itemsize
    if array.size or len(items) != expected_length:
        raise Refused("holds an array whose shape does not fit its data")
