"""No argument makes a compiled loop index outside its arrays."""

import contextlib
import math

import numpy as np
import pytest
from processes import output_of

import seqloader as sl
from seqloader.fields import WarpRule
from seqloader.images import resize
from seqloader.images.kernels.scale import copy_rows, scale
from seqloader.images.kernels.stat import file_versions
from seqloader.images.png import SLACK, unfilter
from seqloader.images.preparing import scale_into
from seqloader.images.resizing import Span, resize_bilinear
from seqloader.transforms.pixels import warp

SIDES = [1, 2, 3, 4, 15, 16, 17, 33, 64, 257]
NUMBERS = [0, 1, -1, 0.5, 1e-3, 1e-9, 1e-30, 89.999999, 1e3, -1e6, 1e11, 1e30, 1e308, math.inf, -math.inf, math.nan]


def picture(rng, dtype=np.uint8):
    shape = (*rng.choice(SIDES, 2), rng.choice([1, 3]))
    return (rng.integers(0, 256, shape) * (rng.random(shape) < rng.choice([0, 0.01, 1]))).astype(dtype)


def numbers(rng, count):
    return np.where(rng.random(count) < 0.3, rng.choice(NUMBERS, count), rng.normal(size=count)).tolist()


def warp_by_any_matrix(rng):
    pixels, rule = picture(rng), WarpRule(False, [None, [0], [255]][rng.integers(3)])
    with contextlib.suppress(ValueError, ZeroDivisionError):
        warp({0: pixels}, [tuple(numbers(rng, 6))], rule, np.empty_like(pixels[None]))
        return True


def warp_by_any_arguments(rng):
    degrees, translate, scale, shear = np.abs(numbers(rng, 4)).tolist()
    with contextlib.suppress(sl.ConfigError):
        affine = sl.RandomAffine(degrees, translate=translate, scale=(scale, scale), shear=shear)
        with contextlib.suppress(ValueError):
            affine({"image": picture(rng)}, rng)
            return True


def resize_to_any_size(rng):
    pixels, size = picture(rng, rng.choice(["uint8", "uint16", "float32"])), tuple(rng.choice(SIDES, 2).tolist())
    resize(pixels.repeat(2, 0).repeat(2, 1), pixels.shape[:2], "area")
    resize(pixels, size, "bilinear")
    start, length = numbers(rng, 2)
    if not 1e3 < length < 1e300:  # Those would only fill the memory.
        with contextlib.suppress(ValueError, OverflowError):
            resize_bilinear(pixels, size, Span(start, length))
    return True


def scale_to_any_range_and_address(rng):
    pixels, offset = picture(rng), rng.integers(64)
    out = np.ndarray(pixels.shape, np.float32, np.empty(4 * pixels.size + 64, np.uint8), offset)
    with contextlib.suppress(ZeroDivisionError):
        scale_into(out, pixels, tuple(numbers(rng, 2)), tuple(numbers(rng, pixels.shape[2])))
        return True


def copy_to_any_address(rng):
    rows, offset = picture(rng)[..., 0].copy(), rng.integers(64)
    memory = np.full(rows.size + 128, 7, np.uint8)  # Streamed stores escape Numba's checks.
    copy_rows(list(rows), np.ndarray(rows.shape, np.uint8, memory, offset))
    assert memory.tolist() == [7] * offset + rows.ravel().tolist() + [7] * (128 - offset)
    return True


def unfilter_any_bytes(rng):
    height, width, step = *rng.choice(SIDES, 2).tolist(), int(rng.choice([1, 2, 3, 4, 6, 8]))
    memory = rng.integers(0, rng.choice([1, 5, 256]), (height + 1) * (width * step + 1) + 2 * SLACK - 1, np.uint8)
    memory[width * step + SLACK : -SLACK : width * step + 1] = rng.integers(0, rng.choice([5, 6]), height)
    return unfilter(memory, height, width * step, step)


def stat_any_paths(rng):
    paths = [["", "a\0b", "é" * 5000, __file__][number] for number in rng.integers(4, size=rng.integers(4))]
    return len(file_versions(paths)) == len(paths)


def main():
    with pytest.raises(IndexError):  # The checks are on.
        scale(np.zeros(1, np.uint8), np.ones(17, np.float32), np.ones(17, np.float32), np.zeros(2, np.float32))
    rng = np.random.default_rng(0)
    for trial in (
        warp_by_any_matrix,
        warp_by_any_arguments,
        resize_to_any_size,
        scale_to_any_range_and_address,
        copy_to_any_address,
        unfilter_any_bytes,
        stat_any_paths,
    ):
        with np.errstate(all="ignore"):
            assert sum(bool(trial(rng)) for _ in range(600)) > 100, trial


@pytest.mark.slow
def test_no_argument_leads_outside_an_array():
    script = "import runpy, sys; runpy.run_path(sys.argv[1])['main']()"
    output_of(script, __file__, environment={"NUMBA_BOUNDSCHECK": "1"})
