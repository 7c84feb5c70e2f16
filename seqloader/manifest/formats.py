"""What all formats of a stored manifest share: limits, compression, and the record of its version and path columns."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

MAX_BYTES = 1 << 30  # also after decompression
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000
FORMAT_VERSION = 1
METADATA_KEY = "seqloader"

_CHUNK_BYTES = 1 << 22
_DECOMPRESSION_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class FormatError(Exception):
    """Its message continues a sentence that starts with the file's path, as in "is cut off. Copy it again."

    `load_manifest` and `save_manifest` know the path, and turn this into a `ManifestError`.
    """


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise FormatError(f"is past the limit of {limit:,} {what}. Divide the manifest into several files.")


def check_shape(rows: int, columns: int = 1) -> None:
    check_limit(rows, MAX_ROWS, "rows")
    check_limit(rows * columns, MAX_CELLS, "cells")


def check_unpacked_size(size: int) -> None:
    check_limit(size, MAX_BYTES, "bytes after decompression")


def metadata(path_columns: list[str]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "path_columns": path_columns}


def recorded_path_columns(stored: Any) -> list[str] | None:
    """The path columns that `save_manifest` noted, or None for another writer's file."""
    if stored is None:
        return None
    version = None
    if isinstance(stored, dict):
        version = stored.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FormatError(
            f"has format version {version}, but this seqloader reads up to {FORMAT_VERSION}. Upgrade seqloader."
        )
    if not isinstance(version, int) or not isinstance(stored.get("path_columns"), list):
        raise FormatError("has damaged seqloader metadata. Save it again.")
    return list(stored["path_columns"])


def decompressed(data: bytes) -> bytes:
    """`data` without its compression, which is recognised by content. pandas would unpack it without a limit."""
    try:
        for magic, opener in _OPENERS.items():
            if re.match(magic, data):
                # A first pass only counts, so that a file past the limit is refused without the memory to hold it.
                size = 0
                with opener(io.BytesIO(data)) as stream:
                    while chunk := stream.read(_CHUNK_BYTES):
                        size += len(chunk)
                        check_unpacked_size(size)
                with opener(io.BytesIO(data)) as stream:
                    data = stream.read(size)
    except (*_DECOMPRESSION_ERRORS, tarfile.TarError) as error:
        raise FormatError(f"cannot be decompressed ({error}). Copy or save it again.") from None
    return data


def _open_zip(file: io.BytesIO) -> Any:
    archive = zipfile.ZipFile(file)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise FormatError("is a spreadsheet's workbook. Save its sheet as CSV.")
    return archive.open(_only_file([name for name in archive.namelist() if not name.endswith("/")]))


def _open_tar(file: io.BytesIO) -> Any:
    archive = tarfile.TarFile(fileobj=file)
    return archive.extractfile(_only_file([member.name for member in archive if member.isfile()]))


def _only_file(names: list[str]) -> str:
    names = [name for name in names if not name.rpartition("/")[2].startswith("._")]
    if len(names) != 1:
        raise FormatError(f"is an archive of {len(names):,} files. Unpack it, and pass the manifest.")
    return names[0]


_OPENERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
    rb"PK\x03\x04": _open_zip,
    rb"(?s).{257}ustar[\0 ]": _open_tar,  # last, since it may lie inside one of the others
}
