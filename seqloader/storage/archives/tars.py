"""Tar files, which have no directory: every header is read once."""

from __future__ import annotations

import tarfile
from contextlib import suppress
from typing import IO

from .contents import Contents, Member, plain_name


def read_contents(file: IO[bytes]) -> Contents:
    contents = Contents()
    with tarfile.TarFile(fileobj=file) as archive:
        with suppress(tarfile.ReadError):
            for entry in archive:
                _add(entry, contents)
        # At a damaged header `tarfile` stops in silence. A whole tar has a block of zeros there.
        file.seek(archive.offset)
        contents.is_whole = file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    return contents


def _add(entry: tarfile.TarInfo, contents: Contents) -> None:
    if entry.size < 0:
        raise tarfile.ReadError("a member has a negative size")
    if entry.isdir():
        contents.add_folder(entry.name)
    elif entry.issym():
        contents.add_link(entry.name, entry.linkname)
    elif entry.islnk() and (original := contents.files.get(plain_name(entry.linkname))):
        contents.add_file(entry.name, original)
    elif entry.islnk():
        contents.add_link(entry.name, "/" + entry.linkname)  # It is listed, and reads as a missing file.
    elif entry.isfile():
        member = Member(entry.offset_data, entry.size, entry.size)
        if entry.issparse():
            member = member._replace(obstacle="is stored as a sparse file, which cannot be read in place")
        contents.add_file(entry.name, member)
