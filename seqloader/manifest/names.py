"""File and class names: their order, and which of them are pictures."""

from __future__ import annotations

import re
import unicodedata

# Formats that seqloader cannot decode are listed too: they get an error later, and are not passed over.
IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".jxl", ".avif", ".heic", ".exr", ".hdr"),
)

# Column names that say "a file", even where the cells lack a suffix.
PATH_WORDS = {"model", "wireframe", "image", "img", "mask", "path", "file", "filename", "render", "photo"}

SLASH = re.compile(r"[\\/]")

_DIGITS = re.compile(r"0*([0-9]+)")


def natural_key(text: str) -> tuple[str, str]:
    """A sort key that puts `Angle 2` before `Angle 10`, whatever the letter case, locale or Unicode form."""
    folded = composed(text).casefold()
    return _DIGITS.sub(lambda digits: f"0{chr(len(digits[1]))}{digits[1]}", folded), text


def composed(text: str) -> str:
    """The NFC form of a name, which macOS may have stored decomposed."""
    return unicodedata.normalize("NFC", text)


def has_image_suffix(path: str) -> bool:
    if "?" in path and "://" in path:
        path = path.partition("?")[0]
    return path.lower().endswith(IMAGE_SUFFIXES)


def is_array_file(path: str) -> bool:
    """A `.npy` file can be a picture, but one that lies beside pictures is usually something else."""
    return path.lower().endswith(".npy")


def without_suffix(path: str) -> str:
    stem, dot, suffix = path.rpartition(".")
    if not dot or "/" in suffix:
        return path
    return stem
