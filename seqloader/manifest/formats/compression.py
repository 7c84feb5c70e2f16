"""Undoing the compression that pandas can write, recognised by content."""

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

from .errors import FormatError
from .limits import MAX_BYTES, past_limit

_CHUNK_BYTES = 1 << 22
_DECOMPRESSION_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def decompressed(data: bytes) -> bytes:
    try:
        for magic, opener in _OPENERS:
            if re.match(magic, data):
                data = _read_whole(opener, data)
                break
        if data[257:263] in (b"ustar\0", b"ustar "):
            return _read_whole(_open_tar, data)
        return data
    except (*_DECOMPRESSION_ERRORS, tarfile.TarError) as error:
        raise FormatError(f"cannot be decompressed ({error}). Copy or save it again.") from None


def _read_whole(opener: Callable[[bytes], Any], data: bytes) -> bytes:
    # A first pass only counts, so that a file past the limit is refused without the memory to hold it.
    size = 0
    with opener(data) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            size += len(chunk)
            if size > MAX_BYTES:
                raise past_limit("bytes after decompression", MAX_BYTES)
    with opener(data) as stream:
        return bytes(stream.read(size))


def _open_zip(data: bytes) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise FormatError("is a spreadsheet's workbook. Save its sheet as CSV.")
    return archive.open(_only_file([name for name in archive.namelist() if not name.endswith("/")]))


def _open_tar(data: bytes) -> Any:
    archive = tarfile.TarFile(fileobj=io.BytesIO(data))
    return archive.extractfile(_only_file([member.name for member in archive if member.isfile()]))


def _only_file(names: list[str]) -> str:
    names = [name for name in names if not name.rpartition("/")[2].startswith("._")]
    if len(names) != 1:
        raise FormatError(f"is an archive of {len(names):,} files. Unpack it, and pass the manifest.")
    return names[0]


_OPENERS: list[tuple[bytes, Callable[[bytes], Any]]] = [
    (rb"\x1f\x8b", lambda data: gzip.open(io.BytesIO(data))),  # noqa: SIM115
    (rb"BZh[1-9]1AY&SY", lambda data: bz2.open(io.BytesIO(data))),  # noqa: SIM115
    (rb"\xfd7zXZ\x00", lambda data: lzma.open(io.BytesIO(data))),  # noqa: SIM115
    (rb"\x28\xb5\x2f\xfd", lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd")),
    (rb"PK\x03\x04", _open_zip),
]
