"""What to say about a file that no decoder reads."""

from __future__ import annotations

import re

from ...errors import SampleError

_CONVERT = "Convert it to PNG."
_CONVERT_VALUES = "Save its values as TIFF or .npy, or give the field a read= function that returns them."
_KINDS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the picture itself", "Fetch it with `git lfs pull`."),
    (rb"(\.\./)*/?(\.git/)?annex/objects/", "a git-annex pointer", "Fetch it with `git annex get`."),
    (rb"\0\x05\x16\x07", "macOS's AppleDouble companion of a file", "Name the file without the ._ prefix."),
    (rb".{4}ftypavi[fs]", "an AVIF file that this Pillow cannot read", "Upgrade Pillow, or convert it to PNG."),
    (rb".{4}ftyp(he[iv].|m[is]f1)", "a HEIC (HEIF) file, which seqloader does not read", _CONVERT),
    (rb".{4}ftyp|\x1a\x45\xdf\xa3|RIFF.{4}AVI ", "a video", "Save each frame as a PNG file."),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "a JPEG XL file, which seqloader does not read", _CONVERT),
    (rb"8BPS", "a Photoshop (PSD) file, which seqloader does not read", _CONVERT),
    (rb"%PDF", "a PDF document", _CONVERT),
    (rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml.*)?<svg", "an SVG drawing", _CONVERT),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)", "an HTML page", "Download the picture itself."),
    (rb".{128}DICM", "a DICOM file, which seqloader does not read", _CONVERT_VALUES),
    (rb".{344}n[+i]1\0|.{4}n\+2\0", "a NIfTI volume, which seqloader does not read", _CONVERT_VALUES),
    (rb"\x89HDF", "an HDF5 file, which seqloader does not read", _CONVERT_VALUES),
    (rb"MATLAB ", "a MATLAB file, which seqloader does not read", _CONVERT_VALUES),
    (rb"SIMPLE  =", "a FITS file, which seqloader does not read", _CONVERT_VALUES),
    (rb"#\?(RADIANCE|RGBE)", "a Radiance HDR file, which seqloader does not read", _CONVERT_VALUES),
    (rb"PF\s", "a colour PFM file, which seqloader does not read", _CONVERT_VALUES),
    (rb"PK\x03\x04", "a zip or .npz archive", "Name a picture inside it, as in archive.zip/picture.png."),
    (rb"\x1f\x8b", "compressed with gzip", "Unpack it."),
)


def unsupported(data: bytes) -> SampleError:
    """The error for a file with this `data`. It names the kind of file, where that is known."""
    for pattern, kind, remedy in _KINDS:
        if re.match(pattern, data[:1024], re.DOTALL):
            return SampleError(f"is {kind}", remedy)
    remedy = "Save it as PNG, JPEG, TIFF, BMP or WebP."
    return SampleError(f"is not a readable image: it starts with {data[:16]!r}", remedy)
