"""TIFF through tifffile, which gives the stored numbers of any layout. What they mean is worked out here."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np

from ..errors import SampleError
from .decoded import Decoded, check_claim, check_dimensions, cut_off, damaged, several_pages, to_full_range
from .pillow import decode_tiff_with_pillow

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_COLOR_CHANNELS = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4}
_ASSOCIATED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_OLD_JPEG, _JPEG = 6, 7
_LEFT_TO_PILLOW = (2, 3, 4, _OLD_JPEG)  # The first three are the fax codecs, which older imagecodecs lack.
_PHOTOMETRIC_TAG, _ORIENTATION_TAG = 262, 274
_EXPORT_RGB = "Export it as an RGB TIFF or PNG."


def decode_tiff(data: bytes) -> Decoded:
    """The picture in a TIFF file's `data`, or a `SampleError` that says what is wrong with it."""
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page = _only_page(file, data)
            orientation = 1
            turn = page.tags.valueof(_ORIENTATION_TAG)
            if page.is_subifd and turn is None:
                turn = file.pages.first.tags.valueof(_ORIENTATION_TAG)
            if turn in range(1, 9):
                orientation = int(turn)
            if page.photometric in _COLOR_CHANNELS and page.compression not in _LEFT_TO_PILLOW:
                decoded = _interpreted(_stored_values(page), page)
            elif page.is_subifd:
                raise SampleError("is a raw photo or a like TIFF, of which only a thumbnail can be read", _EXPORT_RGB)
            else:
                decoded = decode_tiff_with_pillow(data, page.index, orientation)
                if page.bitspersample == 1 and page.photometric == _WHITE_IS_ZERO:
                    decoded = _interpreted((decoded.pixels == 0).astype(np.uint8), page)
    except (SampleError, MemoryError):
        raise
    except Exception as error:  # tifffile and its codecs raise many types on bad bytes.
        raise damaged(error) from None
    decoded.orientation = orientation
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
    check_dimensions(page.imagelength, page.imagewidth, page.samplesperpixel)
    check_claim(page.imagelength, page.imagewidth, data)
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


def _stored_values(page: Any) -> np.ndarray:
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
        return Decoded(stored, _palette(page.colormap))
    only_bands = stored.shape[2] != colors and not has_alpha
    associated = has_alpha and extras == [_ASSOCIATED_ALPHA]
    if stored.dtype not in (np.uint8, np.uint16):
        return Decoded(stored, only_bands=only_bands or photometric == _CMYK, premultiplied=associated)

    white = np.iinfo(stored.dtype).max
    stored_white = None
    if isinstance(page.bitspersample, int):
        stored_white = 2**page.bitspersample - 1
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
        shown = _palette(page.colormap).take(stored[..., 0], axis=0).astype(stored.dtype) * (white // 255)
    if has_alpha:
        shown = np.concatenate([shown, alpha], axis=2)
    return Decoded(shown, stored=stored, stored_white=stored_white)


def _palette(colormap: np.ndarray) -> np.ndarray:
    colors = colormap.T
    if colors.max() > 255:  # Some writers store 8 bits where the format asks for 16.
        colors = colors >> 8
    return np.pad(colors.astype(np.uint8), [(0, max(0, 256 - len(colors))), (0, 0)])
