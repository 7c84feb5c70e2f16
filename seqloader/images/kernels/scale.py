"""Resizing pictures, adding noise, and copying or scaling them into a batch, for which NumPy would take several passes.

A batch is larger than the processor's cache. An ordinary store first reads the line that it is about to overwrite,
and evicts something useful for it, so non-temporal stores take as little as half the time.
The inner steps are written as vectors, which run and compile faster than loops that LLVM has to widen.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .compile import Kernel, array_type

LINE_FLOATS = 16
WEIGHT_BITS = 22  # after the point, in the integer weights of 8-bit pixels. Pillow has as many.
_LINE_BYTES = 64
_LANES = 32  # The numbers that are blended at once.
HALVED_PIXELS = 16  # at once, and so the least width of a result
_ROWS_IN_A_COPY = 32


def _load(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(element, count).as_pointer()), align=1)


def _stream(builder: Any, line: Any, address: Any) -> None:
    store = builder.store(line, builder.inttoptr(address, line.type.as_pointer()), align=_LINE_BYTES)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


@intrinsic
def _stream_line(typing_context: Any, target: Any, source: Any) -> Any:
    """Copy one cache line from the address `source` to the aligned address `target`."""

    def generate(context: Any, builder: Any, signature: Any, addresses: Any) -> None:
        _stream(builder, _load(builder, addresses[1], ir.FloatType(), LINE_FLOATS), addresses[0])

    return types.void(types.intp, types.intp), generate


@intrinsic
def _scale_line(typing_context: Any, target: Any, levels: Any, divisors: Any, offsets: Any) -> Any:
    """Fill the cache line at the aligned address `target` from the numbers at the other addresses."""

    def generate(context: Any, builder: Any, signature: Any, addresses: Any) -> None:
        divisors, offsets = (_load(builder, address, ir.FloatType(), LINE_FLOATS) for address in addresses[2:])
        levels = builder.uitofp(_load(builder, addresses[1], ir.IntType(8), LINE_FLOATS), divisors.type)
        _stream(builder, builder.fadd(builder.fdiv(levels, divisors), offsets), addresses[0])

    return types.void(types.intp, types.intp, types.intp, types.intp), generate


@intrinsic
def _blend_lanes(typing_context: Any, rows: Any, sources: Any, weights: Any, out: Any, y: Any, x: Any) -> Any:
    """`out[y, x : x + _LANES]` becomes the sum of `rows[sources[y]]` times `weights[y]`, rounded if it is integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        y, x = values[4:]
        pixels, sums = (ir.VectorType(context.get_data_type(array.dtype), _LANES) for array in (rows, weights))
        is_fixed_point, is_unsigned = weights.dtype == types.int32, rows.dtype != types.float32

        def array(number: int) -> Any:
            return context.make_array(signature.args[number])(context, builder, values[number])

        def item(number: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[number], array(number), index)

        half = 1 << WEIGHT_BITS - 1 if is_fixed_point else 0.5 * is_unsigned
        total = cgutils.alloca_once_value(builder, sums([half] * _LANES))
        with cgutils.for_range(builder, builder.extract_value(array(2).shape, 1)) as tap:
            start = item(0, builder.load(item(1, y, tap.index)), x)
            row = builder.load(builder.bitcast(start, pixels.as_pointer()), align=1)
            weight = builder.insert_element(sums(None), builder.load(item(2, y, tap.index)), ir.IntType(32)(0))
            weight = builder.shuffle_vector(weight, weight, ir.VectorType(ir.IntType(32), _LANES)(None))
            if is_fixed_point:
                builder.store(builder.add(builder.load(total), builder.mul(builder.zext(row, sums), weight)), total)
            else:
                term = builder.fmul((builder.uitofp if is_unsigned else builder.fpext)(row, sums), weight)
                term = builder.select(builder.fcmp_ordered("!=", weight, sums(None)), term, sums(None))  # 0 × NaN
                builder.store(builder.fadd(builder.load(total), term), total)
        result = builder.load(total)
        if is_fixed_point:
            result = builder.ashr(result, sums([WEIGHT_BITS] * _LANES))
            for beyond, limit in (("<", sums(None)), (">", sums([255] * _LANES))):
                result = builder.select(builder.icmp_signed(beyond, result, limit), limit, result)
            result = builder.trunc(result, pixels)
        else:
            result = (builder.fptoui if is_unsigned else builder.fptrunc)(result, pixels)
        builder.store(result, builder.bitcast(item(3, y, x), pixels.as_pointer()), align=1)

    return types.void(rows, sources, weights, out, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def _halve_lanes(typing_context: Any, rows: Any, out: Any, y: Any, x: Any, channels: Any) -> Any:
    """The pixels from `out[y, x]` on become the means of 2×2. A half is rounded up, as in OpenCV's INTER_AREA."""
    step = channels.literal_value
    count = step * HALVED_PIXELS

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def vector(number: int, length: int, *index: Any) -> Any:
            array = context.make_array(signature.args[number])(context, builder, values[number])
            start = cgutils.get_item_pointer(context, builder, signature.args[number], array, (*index, y.type(0)))
            return builder.bitcast(start, ir.VectorType(ir.IntType(8), length).as_pointer())

        y, x = values[2:4]
        sums, places = ir.VectorType(ir.IntType(16), count), ir.VectorType(ir.IntType(32), count)
        total = sums([2] * count)
        for row in (0, 1):
            index = builder.add(builder.add(y, y), y.type(row)), builder.add(x, x)
            pixels = builder.load(vector(0, 2 * count, *index), align=1)
            for column in (0, step):
                chosen = places([2 * i - i % step + column for i in range(count)])
                total = builder.add(total, builder.zext(builder.shuffle_vector(pixels, pixels, chosen), sums))
        target = vector(1, count, y, x)
        means = builder.lshr(total, sums([2] * count))
        builder.store(builder.trunc(means, ir.VectorType(ir.IntType(8), count)), target, align=1)

    return types.void(rows, out, types.intp, types.intp, channels), generate


@intrinsic
def _fence(typing_context: Any) -> Any:
    """Make the streamed lines visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


def _scale(levels: np.ndarray, divisors: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """`out` becomes `levels / divisors + offsets`. Those have a number for each channel, and repeat for a line more."""
    channels = divisors.size - LINE_FLOATS
    source, target, divisor, offset = levels.ctypes.data, out.ctypes.data, divisors.ctypes.data, offsets.ctypes.data
    i = channel = 0
    step = LINE_FLOATS % channels
    while i < out.size:
        address: Any = np.intp(target) + 4 * i
        if address % _LINE_BYTES or i + LINE_FLOATS > out.size:
            out[i] = np.float32(levels[i]) / divisors[channel] + offsets[channel]
            i, channel = i + 1, channel + 1
        else:
            _scale_line(address, np.intp(source) + i, np.intp(divisor) + 4 * channel, np.intp(offset) + 4 * channel)
            i, channel = i + LINE_FLOATS, channel + step
        if channel >= channels:
            channel -= channels
    _fence()


def _copy_rows(rows: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    """Fill `out` from the first of `rows`. All hold bytes."""
    length = out.shape[1]
    for y in range(len(out)):
        row = rows[y]
        target: Any = np.intp(out[y].ctypes.data)
        first = min(-target % _LINE_BYTES, length)
        last = length - (length - first) % _LINE_BYTES
        for start in range(first, last, _LINE_BYTES):
            _stream_line(target + start, np.intp(row.ctypes.data) + start)
        for ends in (range(first), range(last, length)):
            for i in ends:
                out[y, i] = row[i]
    _fence()


def _blend_rows(rows: np.ndarray, sources: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    last = out.shape[1] - _LANES
    for y in range(out.shape[0]):
        for x in range(0, out.shape[1], _LANES):
            _blend_lanes(rows, sources, weights, out, y, x if x < last else last)


def _halve_rgb(rows: np.ndarray, out: np.ndarray) -> None:
    last = out.shape[1] - HALVED_PIXELS
    for y in range(out.shape[0]):
        for x in range(0, out.shape[1], HALVED_PIXELS):
            _halve_lanes(rows, out, y, x if x < last else last, 3)


def _halve_gray(rows: np.ndarray, out: np.ndarray) -> None:
    last = out.shape[1] - HALVED_PIXELS
    for y in range(out.shape[0]):
        for x in range(0, out.shape[1], HALVED_PIXELS):
            _halve_lanes(rows, out, y, x if x < last else last, 1)


def _add_noise(
    levels: np.ndarray, table: np.ndarray, state: Any, spread: float, white: float, block: np.ndarray
) -> None:
    """Add `spread` times draws from the 65,536 numbers in `table` to `levels`, rounded and clipped.

    The draws come from SplitMix64 with this `state`, and wait in `block`, whose length is a multiple of 4.
    """
    for start in range(0, levels.size, block.size):
        for i in range(block.size // 4):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            for part in range(4):
                block[4 * i + part] = table[np.uint16(bits >> np.uint64(16 * part))]
        for i in range(min(block.size, levels.size - start)):
            level = np.float32(levels[np.uintp(start + i)]) + block[i] * spread + np.float32(0.5)
            levels[np.uintp(start + i)] = np.int32(min(max(level, np.float32(0)), white))


def _noise_adder(level: type) -> Kernel:
    noise = _FLOATS, types.uint64, types.float32, types.float32, array_type(np.float32, 1, readonly=False)
    return Kernel(_add_noise, array_type(level, 1, readonly=False), *noise)


def _blender(pixel: type, weight: type) -> Kernel:
    taps = array_type(np.intp, 2), array_type(weight, 2)
    return Kernel(_blend_rows, array_type(pixel, 2).copy(layout="A"), *taps, array_type(pixel, 2, readonly=False))


_BYTES, _FLOATS = array_type(np.uint8, 1), array_type(np.float32, 1)
_PICTURE_AND_RESULT = array_type(np.uint8, 3), array_type(np.uint8, 3, readonly=False)

scale = Kernel(_scale, _BYTES, _FLOATS, _FLOATS, array_type(np.float32, 1, readonly=False))
_copy_some_rows = Kernel(_copy_rows, types.UniTuple(_BYTES, _ROWS_IN_A_COPY), array_type(np.uint8, 2, readonly=False))
halve = {1: Kernel(_halve_gray, *_PICTURE_AND_RESULT), 3: Kernel(_halve_rgb, *_PICTURE_AND_RESULT)}  # by channels
add_noise = {np.dtype(level): _noise_adder(level) for level in (np.uint8, np.uint16)}
BLENDERS = {
    np.dtype(np.uint8): _blender(np.uint8, np.int32),
    np.dtype(np.uint16): _blender(np.uint16, np.float64),
    np.dtype(np.float32): _blender(np.float32, np.float64),
}


def blend_rows(rows: np.ndarray, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `sources`, the sum of those `rows` times their `weights`, which are integers for uint8."""
    if rows.shape[1] < _LANES:
        wider = np.zeros((len(rows), _LANES), rows.dtype)
        wider[:, : rows.shape[1]] = rows
        return blend_rows(wider, sources, weights)[:, : rows.shape[1]].copy()
    if rows.strides[1] != rows.itemsize:  # The rows may lie apart, as a window's do, but not their numbers.
        rows = rows.copy()
    out = np.empty((len(sources), rows.shape[1]), rows.dtype)
    BLENDERS[rows.dtype](rows, sources, weights, out)
    return out


def copy_rows(rows: list[np.ndarray], out: np.ndarray) -> None:
    """Fill `out` from `rows`, which are bytes of its width."""
    rows = rows + rows[:1] * (-len(rows) % _ROWS_IN_A_COPY)  # The loop takes a tuple of one length.
    for start in range(0, len(out), _ROWS_IN_A_COPY):
        _copy_some_rows(tuple(rows[start : start + _ROWS_IN_A_COPY]), out[start : start + _ROWS_IN_A_COPY])
