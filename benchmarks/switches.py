"""What each optimisation is worth: a row with it, and with a plain stand-in patched in, in turns."""

from __future__ import annotations

import argparse
import itertools
import pkgutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from .harness import Arena, Result, machine, print_table
from .photos import LARGE_PHOTOS
from .rates import RENDERS, Entries, Row, add_arguments, is_chosen


class Switch(NamedTuple):
    row: Row  # where it should show
    target: str  # a name in seqloader
    stand_in: Any


def _decode_with_libpng(header: Any, stream: bytes) -> np.ndarray:
    decode = pkgutil.resolve_name("seqloader.images.png._decode_with_library")
    return decode(header.content, stream).reshape(*header.shape[:2], -1)


def _scale_with_numpy(levels: np.ndarray, divisor: np.ndarray, offset: np.ndarray, out: np.ndarray) -> None:
    """For pictures without a mean or a deviation."""
    np.divide(levels, divisor[0], out=out)


def _draw_each_gaussian(std: float, seed: np.uint64, colors: np.ndarray) -> None:
    noise = np.random.default_rng(seed).standard_normal(colors.shape, np.float32)
    cv2.addWeighted(colors, 1, noise, std * 255, 0, colors, cv2.CV_8U)


def _resize_with_pillow(pixels: np.ndarray, size: tuple[int, int], out: np.ndarray | None = None) -> np.ndarray:
    return np.atleast_3d(Image.fromarray(pixels.squeeze()).resize(size[::-1], Image.Resampling.BILINEAR))


def _copy_with_numpy(rows: list[np.ndarray], out: np.ndarray) -> None:
    np.stack(rows, out=out)


def _never_the_same_checksum(data: bytes) -> int:
    """A record whose checksum has changed is parsed again."""
    return next(_COUNTER)


_COUNTER = itertools.count()
_SHARDS = Row(RENDERS, "shards", dtype="uint8")
_FILES, _FIT = Row(RENDERS, "files"), Row("chair", "files-after-a-fit", way="fit")
_FLOATS, _WARPS = Row(RENDERS, "cache"), Row(RENDERS, "cache", "augmented", "uint8")
_BYTES, _RAW = Row(RENDERS, "cache", dtype="uint8"), Row(RENDERS, "raw-cache", dtype="uint8")
_PADDED, _NOISY = Row(RENDERS, "files", "padded"), Row(RENDERS, "files", "noisy")
_CROPS = Row(LARGE_PHOTOS, "fast-files", "recipe")

SWITCHES = {
    "compiled PNG filters": Switch(_FILES, "images.png._stored_values", _decode_with_libpng),
    "compiled halving": Switch(_FILES._replace(dtype="uint8"), "images.resizing.halve", {}),
    "hole in the heap": Switch(_FIT, "loader.prefetch.reserve_working_memory", lambda: None),
    "buffer pool": Switch(_FLOATS, "loader.prefetch._MAX_SPARE", 0),
    "streamed floats": Switch(_FLOATS, "images.preparing.scale", _scale_with_numpy),
    "compiled warp": Switch(_WARPS, "transforms.pixels.MAX_PIXELS", 0),
    "runs": Switch(_WARPS, "loader.rows._LONGEST_RUN", 1),
    "unpacking by runs": Switch(_BYTES, "sources.source.are_packed_alike", lambda values: False),
    "stat by runs": Switch(_RAW, "images.kernels.stat._HAS_STATX", False),
    "streamed copies": Switch(_RAW, "images.codecs.copy_rows", _copy_with_numpy),
    "remembered spans": Switch(_SHARDS, "sources.shards.crc32c", _never_the_same_checksum),
    "noise table": Switch(_NOISY, "transforms.color._add_noise", _draw_each_gaussian),
    "compiled blending": Switch(_PADDED, "images.resizing.resize_bilinear", _resize_with_pillow),
    "crop before decoding": Switch(_CROPS, "loader.rows.starts_with_crop", lambda transforms: False),
    "stop below the crop": Switch(_CROPS, "images.jpeg._ROWS_OF_CONTEXT", 1 << 16),
}


def switch_off(name: str) -> None:
    """For the rest of this process. It fails if the target is gone, so that a stale switch cannot pass for free."""
    mock.patch(f"seqloader.{SWITCHES[name].target}", SWITCHES[name].stand_in).start()


def _loss(on: Result | str, off: Result | str) -> str:
    if isinstance(on, str):
        return on
    if isinstance(off, str):
        return off
    return f"{1 - off.pairs_per_second / on.pairs_per_second:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    arguments = parser.parse_args()
    print(machine())
    names_by_row: dict[Row, list[str]] = {}
    for name, switch in SWITCHES.items():
        if is_chosen(f"{name} {switch.row.title}", arguments.only):
            names_by_row.setdefault(switch.row, []).append(name)
    table = []
    with tempfile.TemporaryDirectory() as scratch, Arena(arguments.rounds) as arena:
        entries = Entries(Path(scratch), arguments.seconds)
        for row in filter(entries.has_data, names_by_row):
            whole, job = entries.entry(row)
            without = [replace(whole, name=name, prepare=partial(switch_off, name)) for name in names_by_row[row]]
            results = arena.race([whole, *without], job)
            title = " ".join(word for word in row if word not in (RENDERS, "plain", "float32", "loop"))
            for name in names_by_row[row]:
                table.append([name, title, _loss(results[whole.name], results[name])])
                print(*table[-1], sep="  ", flush=True)
    print_table(("optimisation", "row", "rate lost without"), table)


if __name__ == "__main__":
    main()
