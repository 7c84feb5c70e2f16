"""The hottest loops as machine code, which Numba compiles on first use and keeps on disk.

Loading them takes as long as a few hundred pictures do, so only work on many asks for it. Without them, libpng and
NumPy give the same pixels, bit for bit. Only the transforms and reduced JPEG files, which then use OpenCV, may differ
by a few levels.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType

from ...errors import warn
from . import matrices

_LEAST_ROWS_TO_COMPILE_FOR = 500

loops: ModuleType | None = None  # `compiled`, once it is loaded


@cache
def load() -> None:
    """Set `loops`, compiling them if need be, or warn once that Numba does not work."""
    global loops
    try:
        loops = import_module(".compiled", __name__)
    except Exception as error:
        warn(f"Pictures will load at half the usual speed or less, because Numba does not work: {error}")


def transform_loops() -> ModuleType | None:
    """`compiled_transforms`, which is loaded on first use, or None if Numba does not work."""
    return _load_apart(".compiled_transforms")


def jpeg_loop() -> ModuleType | None:
    """`compiled_jpeg`, which is loaded on first use, or None if Numba does not work."""
    return _load_apart(".compiled_jpeg")


def matrix_loops() -> ModuleType:
    """The functions of `matrices`, which are compiled if Numba works."""
    return transform_loops() or matrices


def _load_apart(name: str) -> ModuleType | None:
    load()
    if loops is None:
        return None
    return _import_once(name)


@cache
def _import_once(name: str) -> ModuleType:
    return import_module(name, __name__)


def expect_rows(count: int) -> None:
    """Say that the files of this many rows are about to be decoded."""
    if count >= _LEAST_ROWS_TO_COMPILE_FOR:
        load()


def png_decoder() -> str:
    """The name of what decodes ordinary PNG files for work on many."""
    load()
    if loops is None:
        return "libpng (the slow path)"
    return "libdeflate and Numba (the fast path)"
