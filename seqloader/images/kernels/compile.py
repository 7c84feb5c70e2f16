"""Compiling a loop when it is first called, or loading its machine code from an earlier run.

Numba runs whatever it finds in its cache, so a damaged file could crash or give wrong pixels. Here the files of each
loop carry a checksum, and are made again unless it matches.
"""

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba.core import codegen, compiler, event
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_NOTICE = "seqloader: compiling its loops for this machine, which takes a few seconds"

_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child that is forked during a compilation would find Numba locked for ever.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def array_type(dtype: type, dimensions: int, readonly: bool = True) -> Any:
    """The Numba type of a contiguous array."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


class _UnoptimizedLibrary(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into other code."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def subroutine(function: _Function) -> _Function:
    """Let kernels call `function`, which cannot allocate. It may fuse a product with a sum, and must not meet NaN.

    `numba.njit` would optimise it and make machine code of it, and do both again for each caller up to the kernel.
    """

    @functools.cache
    def translate(*arguments: Any) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        options = {"_nrt": False, "no_cpython_wrapper": True, "fastmath": {"contract", "nnan", "nsz"}}
        cpu_target.options.parse_as_flags(flags, {**_OPTIONS, **options, "nopython": True})
        flags.no_compile = True
        library = _UnoptimizedLibrary(context.codegen(), function.__name__)
        return compiler.compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)

    @functools.wraps(function)
    def signature_for(*arguments: Any) -> Any:
        return translate(*map(numba.types.unliteral, arguments)).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        translated = translate(*signature.args)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, values)

    type_callable(function)(lambda context: signature_for)
    lower_builtin(function, numba.types.VarArg(numba.types.Any))(call)
    return function


class Kernel:
    """`function` as machine code for arguments of these Numba types, and for no others.

    It frees the GIL and checks no bounds: it trusts the shapes that it is given. Unless it `allocates`, it does
    without Numba's counts of references, which slow both the compiling and every slice.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any, allocates: bool = True) -> None:
        # Files of its own, because processes that start together can mix up the variants that share them.
        self._function = FunctionType(function.__code__, function.__globals__)
        self._function.__qualname__ += f"_{_element_type(arguments[0])}_{get_host_cpu_name()}"
        if numba.config.BOUNDSCHECK:  # Numba's cache does not tell the two builds apart.
            self._function.__qualname__ += "_checked"
        self._arguments = arguments
        self._options = {**_OPTIONS, "_nrt": allocates}
        self._loop: Any = None

    def __call__(self, *values: Any) -> Any:
        if self._loop is None:
            with _compiling:
                self._loop = self._loop or self._compile()
        return self._loop(*values)

    def _compile(self) -> Any:
        try:
            return _compile_or_load(self._function, self._arguments, self._options)
        except (OSError, RuntimeError):  # There is nowhere to keep it.
            _announce_once()
            return numba.njit([self._arguments], **self._options)(self._function)


class _Announcer(event.Listener):
    """Hears when `loop` is compiled, which it is not if it comes from disk."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is self._loop:
            _announce_once()

    def on_end(self, ended: Any) -> None:
        pass


@functools.cache
def _announce_once() -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # A service may have no stderr, or a closed one.
        sys.stderr.write(_NOTICE + "\n")


def _element_type(container: Any) -> Any:
    while hasattr(container, "dtype"):
        container = container.dtype
    return container


def _compile_or_load(function: FunctionType, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    loop = numba.njit(cache=True, **options)(function)
    folder, name = Path(loop.stats.cache_path), function.__qualname__
    checksum_file = folder / f"{name}.sha256"

    def files() -> list[Path]:
        return sorted(folder.glob(f"*.{name}-*.nb[ic]"))

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(map(Path.read_bytes, files()))).digest()

    if not checksum_file.exists() or checksum_file.read_bytes() != checksum():
        for path in files():
            path.unlink(missing_ok=True)
    with event.install_listener("numba:compile", _Announcer(loop)):
        loop.compile(arguments)
    loop.disable_compile()
    if loop.stats.cache_misses:
        checksum_file.write_bytes(checksum())
    return loop
