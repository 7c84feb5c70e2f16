"""Compiling a loop, or loading its machine code from an earlier run.

Numba runs whatever it finds in its cache, so a damaged file could crash or give wrong pixels. Here the files of each
loop carry a checksum, and are made again unless it matches.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

_OPTIONS = {"nogil": True, "error_model": "numpy"}


def array_type(dtype: type, dimensions: int, readonly: bool = True) -> Any:
    """The Numba type of a contiguous array."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


def compile_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function` for arguments of these Numba types, and for no others."""
    # Files of its own, because processes that start together can mix up the variants that share them.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ += f"_{_element_type(arguments[0])}_{get_host_cpu_name()}"
    try:
        return _compile_or_load(named, arguments)
    except (OSError, RuntimeError):  # There is nowhere to keep it.
        return numba.njit([arguments], **_OPTIONS)(named)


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
