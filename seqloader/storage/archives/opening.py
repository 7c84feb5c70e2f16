"""Telling archives apart, and remembering what each one holds."""

from __future__ import annotations

import errno
import os
import re
import tarfile
import threading
import zipfile
from typing import IO

from ...concurrency import PerProcess
from ...errors import ManifestError, SampleError
from . import tars, zips
from .contents import COPY_AGAIN, UNPACK, Contents

Version = tuple[int, int, int]

_COMPRESSED = re.compile(rb"\x1f\x8b\x08|BZh[1-9]1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd")
_OTHER_ARCHIVE = re.compile(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07")

_known: dict[str, tuple[Version, Contents]] = {}
_opening = PerProcess(threading.Lock)


def version_of(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def contents_of(archive: str, version: Version) -> Contents:
    """What the file `archive` holds. It is read once in a process, and again when its `version` has changed."""
    known = _known.get(archive)
    if known is None or known[0] != version:
        with _opening.get():
            known = _known.get(archive)
            if known is None or known[0] != version:
                known = _known[archive] = version, _read(archive, version)
    return known[1]


def _read(archive: str, version: Version) -> Contents:
    with open(archive, "rb") as file:
        if version_of(os.fstat(file.fileno())) != version:
            raise OSError(errno.ESTALE, "The archive is being changed")
        try:
            return _read_by_kind(archive, file)
        except ManifestError:
            raise
        except (zipfile.BadZipFile, tarfile.TarError, SampleError, NotImplementedError, ValueError) as error:
            cause = f"is cut off, damaged, or no zip or tar file ({str(error).rstrip('.')})"
            raise ManifestError(f"{archive} {cause}. {COPY_AGAIN}") from None


def _read_by_kind(archive: str, file: IO[bytes]) -> Contents:
    start = file.read(tarfile.BLOCKSIZE)
    if _COMPRESSED.match(start):
        raise ManifestError(
            f"{archive} is a compressed tar, which has no random access. "
            "Unpack it with `tar -xf`, or decompress it to a plain .tar."
        )
    if _OTHER_ARCHIVE.match(start):
        raise ManifestError(f"{archive} is a 7z or RAR archive, but only zip and tar are read in place. {UNPACK}")
    # A tar that ends with a zip would pass for one.
    if start.startswith(zips.SIGNATURE) or (start[257:262] != b"ustar" and zipfile.is_zipfile(file)):
        return zips.read_contents(file)
    file.seek(0)
    return tars.read_contents(file)


def holds_several_files(archive: str) -> bool:
    """Whether the local file `archive` is more than one packed file, as a compressed manifest is."""
    with open(archive, "rb") as file:
        is_compressed = _COMPRESSED.match(file.read(tarfile.BLOCKSIZE))
        version = version_of(os.fstat(file.fileno()))
    if is_compressed:  # Looking inside could take minutes, and pandas names its files rows.csv.tar.gz.
        return not re.search(r"\.(csv|tsv|txt|pkl|pickle|parquet)\.", os.path.basename(archive), re.IGNORECASE)
    try:
        names = contents_of(archive, version).files
    except ManifestError:
        return False
    return sum(not os.path.basename(name).startswith("._") for name in names) > 1
