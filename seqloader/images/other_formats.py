"""Pictures that often hold measurements: arrays, `.npy`, TIFF, OpenEXR, JPEG 2000, PGM and PPM."""

import io
import math
import re
import struct
from typing import Any

import imagecodecs
import numpy as np
from PIL import ImageFile

from ..errors import SampleError
from ..manifest import natural_key
from .decoded import (
    Decoded,
    check_claim,
    check_dimensions,
    cut_off,
    damaged,
    errors_as_damage,
    several_pages,
    to_full_range,
)
from .pillow import decode_tiff_with_pillow, decode_with_pillow

NPY_SIGNATURE = b"\x93NUMPY"
_ARRAY_REMEDY = "Give one picture as an array of numbers, shaped (height, width) or (height, width, channels)."

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_COLOR_CHANNELS = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4}
_ASSOCIATED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_OLD_JPEG, _JPEG = 6, 7
_LEFT_TO_PILLOW = (2, 3, 4, _OLD_JPEG)  # The first three are the fax codecs, which older imagecodecs lack.
_PHOTOMETRIC_TAG, _ORIENTATION_TAG = 262, 274

EXR_SIGNATURE = b"\x76\x2f\x31\x01"
_EXR_LETTERS = {"RED": "R", "GREEN": "G", "BLUE": "B", "ALPHA": "A"}
_EXR_GROUPS = ("RGBA", "XYZWA", "XYZW", "XYZA", "UVA")  # The first that a layer has in full leads its channels.
_EXR_ORDER = "RGBXYA"
_EXR_COLORS = (["R", "G", "B"], ["R", "G", "B", "A"], ["Y", "A"], ["X", "Y", "Z"])

_CODESTREAM = b"\xff\x4f\xff\x51"
JPEG2000_SIGNATURES = (b"\0\0\0\x0cjP  \r\n\x87\n", _CODESTREAM)

NETPBM_SIGNATURE = re.compile(rb"P[2356][\s#]")
_COMMENT = rb"#[^\r\n]*+"
_NETPBM_HEADER = re.compile(rb"P(\d)" + 3 * (rb"(?:\s|" + _COMMENT + rb")++(\d{1,10})") + rb"(?:" + _COMMENT + rb")?\s")
_GRAY_KINDS, _TEXT_KINDS = (2, 5), (2, 3)


def decode_array(array: np.ndarray) -> Decoded:
    """A user's (H, W) or (H, W, C) `array` as a picture. The pixels may share its memory, but are read-only."""
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise SampleError(f"is an array of {array.dtype}, not of real numbers", _ARRAY_REMEDY)
    if array.ndim not in (2, 3) or array.size == 0:
        raise SampleError(f"is an array of shape {array.shape}, which is no picture", _ARRAY_REMEDY)
    check_dimensions(*array.shape)
    pixels, gray_step = np.atleast_3d(array), 1
    if pixels.dtype == bool:
        pixels, gray_step = pixels * np.uint8(255), 255
    pixels = np.require(pixels, pixels.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"]).view()
    pixels.flags.writeable = False
    # Two channels are far more often a pair of measurements, such as optical flow, than gray with an alpha.
    return Decoded(pixels, gray_step=gray_step, is_array=True, only_bands=pixels.shape[2] not in (1, 3, 4))


def decode_npy(data: bytes) -> Decoded:
    """The picture in a `.npy` file's `data`. A pickle is never loaded."""
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # A bad header raises many types, and a MemoryError if it claims a huge shape.
        if "EOF: reading" in str(error):
            raise cut_off(data) from None
        if "Object arrays" in str(error):
            raise SampleError("is an array of object, not of real numbers", _ARRAY_REMEDY) from None
        raise damaged(error) from None
    return decode_array(array)


def decode_tiff(data: bytes) -> Decoded:
    """tifffile gives the stored numbers of any layout. What they mean is worked out here."""
    import tifffile

    with errors_as_damage(data), tifffile.TiffFile(io.BytesIO(data)) as file:
        page = _only_page(file, data)
        inherited = file.pages.first.tags.valueof(_ORIENTATION_TAG) if page.is_subifd else None
        orientation = page.tags.valueof(_ORIENTATION_TAG, inherited)
        if orientation not in range(1, 9):
            orientation = 1
        if page.photometric in _COLOR_CHANNELS and page.compression not in _LEFT_TO_PILLOW:
            decoded = _interpreted(_tiff_values(page), page)
        elif page.is_subifd:
            raise SampleError("is a raw photo, of which only the thumbnail can be read", "Export it as RGB.")
        else:
            decoded = decode_tiff_with_pillow(data, page.index, orientation)
            if page.bitspersample == 1 and page.photometric == _WHITE_IS_ZERO:
                decoded = _interpreted((decoded.pixels == 0).astype(np.uint8), page)
    decoded.orientation = int(orientation)
    decoded.lossy = page.compression in (_OLD_JPEG, _JPEG)
    return decoded


def _only_page(file: Any, data: bytes) -> Any:
    pages = list(file.pages)
    if not pages:
        raise cut_off(data)
    # A SubIFD holds an overview, or else the picture itself behind a thumbnail.
    pages += [inner for page in pages for inner in page.pages or () if _area(inner) >= _area(page)]
    page, *others = [page for page in pages if not page.is_reduced and not page.is_mask] or pages
    count = max(page.imagedepth + len(others), _stacked_planes(file, page, data))
    if count > 1:
        raise several_pages(count, 'If they are one picture, write it with tifffile\'s planarconfig="contig".')
    check_claim(data, page.imagelength, page.imagewidth, page.samplesperpixel)
    check_dimensions(page.tilelength, page.tilewidth, page.tiledepth * page.samplesperpixel)
    # tifffile would fill what is missing with zeros.
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise damaged("some of its strips or tiles are missing")
    if any(start + length > len(data) for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise cut_off(data)
    return page


def _area(page: Any) -> int:
    return int(page.imagelength * page.imagewidth)


def _stacked_planes(file: Any, page: Any, data: bytes) -> int:
    """ImageJ, MetaMorph and tifffile can store a stack as one page, with the other planes after its pixels."""
    if len(data) < 2 * page.nbytes or not page.is_contiguous:  # A page cut from a stack keeps its description.
        return 1
    if page.is_imagej:
        return int(file.imagej_metadata.get("images", 1))
    if page.is_stk or (page.is_shaped and '"truncated"' in page.description):
        return int(file.series[0].size // page.size)
    return 1


def _tiff_values(page: Any) -> np.ndarray:
    planes, _, height, width, samples = page.shaped
    values = page.asarray(maxworkers=1).reshape(planes, height, width, samples)
    if values.dtype.kind == "c":
        raise SampleError("holds complex numbers", "Save their real and imaginary parts as two bands.")
    values = np.moveaxis(values, 0, 2).reshape(height, width, -1)
    if values.dtype == bool:
        return values.astype(np.uint8, order="C")
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def _interpreted(stored: np.ndarray, page: Any) -> Decoded:
    photometric = page.photometric
    if _PHOTOMETRIC_TAG not in page.tags and page.bitspersample != 1:
        photometric = _BLACK_IS_ZERO
    colors = _COLOR_CHANNELS[photometric]
    extras = list(page.extrasamples)
    if photometric == _RGB and not extras:  # OpenCV does not say what its fourth channel is.
        extras = [_STRAIGHT_ALPHA]
    has_alpha = stored.shape[2] == colors + 1 and extras in ([_ASSOCIATED_ALPHA], [_STRAIGHT_ALPHA])
    if photometric == _BLACK_IS_ZERO and stored.shape[2] == 3 and not any(extras):  # GDAL's form of deep RGB
        colors = 3
    if stored.shape[2] == colors and photometric == _PALETTE:
        return Decoded(stored, _tiff_palette(page.colormap))
    only_bands = stored.shape[2] != colors and not has_alpha
    associated = has_alpha and extras == [_ASSOCIATED_ALPHA]
    if stored.dtype not in (np.uint8, np.uint16):
        return Decoded(stored, only_bands=only_bands or photometric == _CMYK, premultiplied=associated)

    white = np.iinfo(stored.dtype).max
    stored_white = 2**page.bitspersample - 1 if isinstance(page.bitspersample, int) else None
    pixels = to_full_range(stored, stored_white)
    if only_bands:
        return Decoded(pixels, only_bands=True)
    shown, alpha = pixels[..., :colors], pixels[..., colors:]
    if associated:
        shown = (shown.astype(np.uint32) * white // np.maximum(alpha, 1)).clip(max=white).astype(stored.dtype)
    if photometric == _WHITE_IS_ZERO:
        shown = white - shown
    elif photometric == _CMYK:
        light = white - shown.astype(np.uint32)
        shown = ((light[..., :3] * light[..., 3:] + white // 2) // white).astype(stored.dtype)
    elif photometric == _PALETTE:
        shown = _tiff_palette(page.colormap).take(stored[..., 0], axis=0).astype(stored.dtype) * (white // 255)
    if has_alpha:
        shown = np.concatenate([shown, alpha], axis=2)
    return Decoded(shown, stored=stored, stored_white=stored_white)


def _tiff_palette(colormap: np.ndarray) -> np.ndarray:
    colors = colormap.T
    if colors.max() > 255:  # Some writers store 8 bits where the format asks for 16.
        colors = colors >> 8
    return np.pad(colors.astype(np.uint8), [(0, max(0, 256 - len(colors))), (0, 0)])


def decode_exr(data: bytes) -> Decoded:
    import OpenEXR

    with errors_as_damage(data):
        outline = OpenEXR.File(io.BytesIO(data), header_only=True)
        if len(outline.parts) > 1:
            raise several_pages(len(outline.parts))
        header = outline.header()
        is_deep = header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile)
        if is_deep or any(channel.xSampling * channel.ySampling != 1 for channel in header["channels"]):
            raise SampleError("is a deep or subsampled OpenEXR file", "Export it as a flat one, in RGB.")
        for window in header["dataWindow"], header["displayWindow"]:
            check_claim(data, *_window_size(window), len(header["channels"]))
        file = OpenEXR.File(io.BytesIO(data), separate_channels=True)
        if not file.parts:
            raise damaged("its pixels are cut off or do not decompress")
        channels = file.channels()
        names = _in_order(list(channels))
        pixels = np.dstack([channels[name].pixels for name in names])
    pixels = _in_display_window(pixels, header["dataWindow"], header["displayWindow"])
    letters = [_layer_and_letter(name)[1] for name in names]
    is_color = letters in _EXR_COLORS or len(letters) == 1
    return Decoded(pixels, only_bands=not is_color, premultiplied=True)


def _layer_and_letter(name: str) -> tuple[str, str]:
    layer, _, letter = re.sub(r"(?i)_([rgbaxyzwuv]|red|green|blue|alpha)$", r".\1", name).rpartition(".")
    return layer, _EXR_LETTERS.get(letter.upper(), letter.upper())


def _in_order(names: list[str]) -> list[str]:
    """Files list their channels by the alphabet, which would make RGB into BGR, and XYZW into WXYZ."""
    present = set(map(_layer_and_letter, names))

    def place(name: str) -> tuple[Any, ...]:
        layer, letter = _layer_and_letter(name)
        group = next((group for group in _EXR_GROUPS if all((layer, each) in present for each in group)), "")
        order = [*group, *_EXR_ORDER]
        rank = order.index(letter) if letter in order else len(order)
        return natural_key(layer), rank, natural_key(letter)

    return sorted(names, key=place)


def _window_size(window: Any) -> tuple[int, int]:
    (left, top), (right, bottom) = np.array(window).tolist()
    return bottom - top + 1, right - left + 1


def _in_display_window(pixels: np.ndarray, data_window: Any, display_window: Any) -> np.ndarray:
    """A renderer may store only the part that is not empty, or a margin beyond the picture."""
    if np.array_equal(data_window, display_window):
        return pixels
    canvas = np.zeros((*_window_size(display_window), pixels.shape[2]), pixels.dtype)
    left, top = (np.array(data_window[0], np.int64) - display_window[0]).tolist()
    visible = pixels[max(0, -top) :, max(0, -left) :]
    target = canvas[max(0, top) :, max(0, left) :]
    height, width = np.minimum(visible.shape[:2], target.shape[:2])
    target[:height, :width] = visible[:height, :width]
    return canvas


def decode_jpeg2000(data: bytes) -> Decoded:
    """A JPEG 2000 file's picture. Pillow knows its palettes, but brings every depth to 8 or 16 bits."""
    try:
        start = data.index(_CODESTREAM)
        right, bottom, left, top, channels, precision = struct.unpack_from(">8x4I16xHB", data, start)
    except (ValueError, struct.error):
        raise cut_off(data) from None
    check_claim(data, bottom - top, right - left, channels)
    is_for_pillow = (precision == 7 and channels <= 4) or b"pclr" in data[:start]
    if not is_for_pillow or ImageFile.LOAD_TRUNCATED_IMAGES:  # Pillow would then hide its decoder's failure.
        with errors_as_damage(data):
            stored = np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False))
    if is_for_pillow:
        return decode_with_pillow(data)
    only_bands = stored.shape[2] > 4
    if stored.dtype not in (np.uint8, np.uint16):
        return Decoded(stored, only_bands=only_bands)
    white = 2 ** (precision + 1) - 1
    return Decoded(to_full_range(stored, white), only_bands=only_bands, stored=stored, stored_white=white)


def decode_netpbm(data: bytes) -> Decoded:
    """A PGM or PPM file's picture. Pillow would rescale its values, and keep only 8 bits of a colour."""
    header = _NETPBM_HEADER.match(data)
    kind, width, height, white = map(int, header.groups() if header else [0] * 4)
    if not (header and width and height and 0 < white < 65536):
        raise damaged("its header is malformed")
    check_dimensions(height, width)
    channels = 1 if kind in _GRAY_KINDS else 3
    dtype = np.min_scalar_type(white)
    count, body = height * width * channels, data[header.end() :]
    if kind in _TEXT_KINDS:
        with errors_as_damage(data):
            values = np.array(re.sub(_COMMENT, b" ", body).split(maxsplit=count)[:count], np.uint32)
    else:
        values = np.frombuffer(body, dtype.newbyteorder(">"), min(count, len(body) // dtype.itemsize))
    if len(values) < count:
        raise cut_off(data)
    if kind in _TEXT_KINDS and values.max() > white:
        raise damaged(f"it holds values above its stated maximum of {white}")
    stored = values.astype(dtype).reshape(height, width, channels)
    return Decoded(to_full_range(stored, white), stored=stored, stored_white=white)
