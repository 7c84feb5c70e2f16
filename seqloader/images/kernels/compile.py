"""Compiling a loop when it is first called, or loading its machine code from an earlier run.

Numba runs whatever it finds in its cache, so a damaged file could crash or give wrong pixels. Here the files of each
loop carry a checksum, and are made again unless it matches.
"""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

_OPTIONS = {"nogil": True, "error_model": "numpy"}

_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child that is forked during a compilation would find Numba locked for ever.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def array_type(dtype: type, dimensions: int, readonly: bool = True) -> Any:
    """The Numba type of a contiguous array."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


class Kernel:
    """`function` as machine code for arguments of these Numba types, and for no others.

    It frees the GIL and checks no bounds: it trusts the shapes that it is given.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        # Files of its own, because processes that start together can mix up the variants that share them.
        self._function = FunctionType(function.__code__, function.__globals__)
        self._function.__qualname__ += f"_{_element_type(arguments[0])}_{get_host_cpu_name()}"
        if numba.config.BOUNDSCHECK:  # Numba's cache does not tell the two builds apart.
            self._function.__qualname__ += "_checked"
        self._arguments = arguments
        self._loop: Any = None

    def __call__(self, *values: Any) -> Any:
        if self._loop is None:
            with _compiling:
                self._loop = self._loop or self._compile()
        return self._loop(*values)

    def _compile(self) -> Any:
        try:
            return _compile_or_load(self._function, self._arguments)
        except (OSError, RuntimeError):  # There is nowhere to keep it.
            return numba.njit([self._arguments], **_OPTIONS)(self._function)


def _element_type(container: Any) -> Any:
    while hasattr(container, "dtype"):
        container = container.dtype
    return container


def _compile_or_load(function: FunctionType, arguments: tuple[Any, ...]) -> Any:
    loop = numba.njit(cache=True, **_OPTIONS)(function)
    folder, name = Path(loop.stats.cache_path), function.__qualname__
    checksum_file = folder / f"{name}.sha256"

    def files() -> list[Path]:
        return sorted(folder.glob(f"*.{name}-*.nb[ic]"))

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(map(Path.read_bytes, files()))).digest()

    if not checksum_file.exists() or checksum_file.read_bytes() != checksum():
        for path in files():
            path.unlink(missing_ok=True)
    loop.compile(arguments)
    loop.disable_compile()
    if loop.stats.cache_misses:
        checksum_file.write_bytes(checksum())
    return loop
