"""What every decoder returns, and the limits and errors that they share."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from ..errors import SampleError

MAX_PIXELS = 150_000_000
MAX_VALUES = 4 * MAX_PIXELS
MAX_FILE_BYTES = 1 << 30
EXPORT_AGAIN = "Export it again."
# The EXIF orientations that bring a file's last pixels to the top, and to the left.
REVERSED_DOWN = (3, 4, 7, 8)
REVERSED_ACROSS = (2, 3, 6, 7)

_UNQUESTIONED_PIXELS = 50_000_000
_MOST_PIXELS_IN_A_BYTE = 100_000  # A blank Group 4 page at the limit of pixels stays below this.
_ORIENTATION_TAG = 0x0112
_EXIF_INTEGER_FORMATS = {3: "H", 4: "I"}


@dataclass(slots=True)
class Decoded:
    """A picture at the bit depth of its file, and at its size unless `scale` says otherwise."""

    pixels: np.ndarray  # (H, W, C): gray, gray + alpha, RGB or RGBA; with a palette, the indices
    palette: np.ndarray | None = None  # (256, 3) or (256, 4)
    gray_step: int = 1  # what 1-, 2- and 4-bit gray values were multiplied by to fill 8 bits
    orientation: int = 1  # the EXIF turn that is still to be applied
    lossy: bool = False
    is_array: bool = False  # Unlike a file format, an array does not say which number is white.
    only_bands: bool = False  # the channels are not those of gray or colour, so only the mode "bands" reads them
    premultiplied: bool = False  # float colours have been multiplied by their alpha
    stored: np.ndarray | None = None  # the file's own numbers, where `pixels` is what a viewer makes of them
    stored_white: int | None = None  # the largest value that `stored` may hold, if not that of its dtype
    scale: int = 1  # how many of the file's pixels a side of one of `pixels` stands for
    full_size: tuple[int, int] | None = None  # the file's height and width, where `scale` is above 1

    @property
    def stored_size(self) -> tuple[int, int]:
        """The height and width in the file, before any EXIF turn."""
        return self.full_size or (self.pixels.shape[0], self.pixels.shape[1])


def to_full_range(values: np.ndarray, white: int | None) -> np.ndarray:
    """Unsigned `values` from 0 to `white`, spread over the whole range of their dtype."""
    if white is None or white == np.iinfo(values.dtype).max:
        return values
    return np.rint(np.minimum(values / white, 1) * np.iinfo(values.dtype).max).astype(values.dtype)


def check_dimensions(height: int, width: int, channels: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise too_large(f"has {height:,}×{width:,} pixels, past the limit of {MAX_PIXELS:,}")
    if height * width * channels > MAX_VALUES:
        raise too_large(f"has {height:,}×{width:,}×{channels:,} values, past the limit of {MAX_VALUES:,}")


def check_claim(data: bytes, height: int, width: int, channels: int = 1) -> None:
    """Also refuse a tiny file that states a huge size. Some decoders would fill in all that it lacks."""
    check_dimensions(height, width, channels)
    if height * width > max(_UNQUESTIONED_PIXELS, len(data) * _MOST_PIXELS_IN_A_BYTE):
        raise false_claim(height, width, data)


def false_claim(height: int, width: int, data: bytes) -> SampleError:
    cause = f"is cut off or damaged: its {len(data):,} bytes cannot hold the {height:,}×{width:,} pixels that it claims"
    return SampleError(cause, "Export it again, as PNG if it is blank.", kind="truncated")


def too_large(cause: str) -> SampleError:
    return SampleError(cause, "Shrink or tile it.", kind="too_large")


def cut_off(data: bytes) -> SampleError:
    return SampleError(f"is cut off after {len(data):,} bytes", EXPORT_AGAIN, kind="truncated")


def damaged(detail: object) -> SampleError:
    return SampleError(f"is damaged ({detail})", EXPORT_AGAIN)


@contextmanager
def errors_as_damage(data: bytes) -> Iterator[None]:
    """Libraries raise many types on a file's bad `data`."""
    try:
        yield
    except (SampleError, MemoryError):
        raise
    except Exception as error:
        is_short = "truncated" in str(error).lower() or "EOF" in str(error)
        raise cut_off(data) if is_short else damaged(error) from None


def several_pages(count: int, advice: str = "") -> SampleError:
    return SampleError(f"has {count} pages or frames", f"Save each as a file of its own. {advice}".strip())


def exif_orientation(exif: bytes) -> int:
    """The orientation tag of an EXIF block; upright if the block is malformed.

    Pillow's reader would warn of any other damaged tag, and lose the orientation if that tag comes first.
    """
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif[:2] == b"II" else ">"
    with suppress(struct.error):
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, directory)
        for position in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, number_type = struct.unpack_from(order + "HH", exif, position)
            if tag == _ORIENTATION_TAG and number_type in _EXIF_INTEGER_FORMATS:
                (value,) = struct.unpack_from(order + _EXIF_INTEGER_FORMATS[number_type], exif, position + 8)
                return int(value) if 1 <= value <= 8 else 1
    return 1


def upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The height and width of a picture once `oriented` has turned it."""
    return size[::-1] if orientation >= 5 else size


def oriented(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """`pixels` turned upright, given their EXIF `orientation` from 1 to 8."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in REVERSED_DOWN:
        pixels = pixels[::-1]
    if orientation in REVERSED_ACROSS:
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)
