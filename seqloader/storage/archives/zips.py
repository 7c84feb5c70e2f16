"""Zip files. `zipfile` reads the directory, and members are read here, without its lock and with a faster inflater."""

from __future__ import annotations

import bz2
import lzma
import os
import stat
import struct
import zipfile
from typing import IO

import imagecodecs

from ...errors import SampleError
from ..descriptors import read_descriptor
from .contents import COPY_AGAIN, Contents, Member

SIGNATURE = b"PK\x03\x04"

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_HEADER = struct.Struct("<4s22xHH")  # The signature, and the lengths of the name and of the extra field.
_USUAL_HEADER_BYTES = 512  # at most
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_LONGEST_LINK = 4096
_MAX_LZMA_MEMORY = 1 << 30


def read_contents(file: IO[bytes]) -> Contents:
    contents = Contents()
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
    archive_size = os.fstat(file.fileno()).st_size
    for entry in entries:
        if not 0 <= entry.header_offset < archive_size:
            raise zipfile.BadZipFile("a member lies outside the file")
        name = _name(entry)
        member = Member(
            entry.header_offset, entry.file_size, entry.compress_size, entry.compress_type, entry.CRC, _obstacle(entry)
        )
        is_link = stat.S_ISLNK(entry.external_attr >> 16) and max(member.size, member.stored_size) <= _LONGEST_LINK
        if name.endswith(("/", "\\")):
            contents.add_folder(name)
        elif is_link and not member.obstacle:
            contents.add_link(name, os.fsdecode(read_member(file.fileno(), member)))
        else:
            contents.add_file(name, member)
    return contents


def _name(entry: zipfile.ZipInfo) -> str:
    if entry.flag_bits & _UTF8_NAME:
        return entry.filename
    try:  # The zip programs of macOS and Linux write UTF-8 without saying so.
        return entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _obstacle(entry: zipfile.ZipInfo) -> str:
    if entry.flag_bits & _ENCRYPTED:
        return "is encrypted with a password"
    if entry.compress_type not in _METHODS:
        return f"is compressed by zip method {entry.compress_type}, which cannot be read in place"
    return ""


def content_offset(descriptor: int, member: Member) -> int:
    """Where the stored bytes of `member` start, in the zip that is open as `descriptor`."""
    return member.offset + _header_length(read_descriptor(descriptor, member.offset, _HEADER.size))


def _header_length(header: bytes) -> int:
    if len(header) < _HEADER.size or not header.startswith(SIGNATURE):
        raise _damage("its header is gone")
    _, name_length, extra_length = _HEADER.unpack_from(header)
    return int(_HEADER.size + name_length + extra_length)


def _stored_bytes(descriptor: int, member: Member) -> bytes:
    """In one read with the header, unless that is unusually long."""
    both = read_descriptor(descriptor, member.offset, _USUAL_HEADER_BYTES + member.stored_size)
    start = _header_length(both)
    if start > _USUAL_HEADER_BYTES:
        return read_descriptor(descriptor, member.offset + start, member.stored_size)
    return both[start : start + member.stored_size]


def read_member(descriptor: int, member: Member) -> bytes:
    """The checked content of `member`, in the zip that is open as `descriptor`."""
    stored = _stored_bytes(descriptor, member)
    if member.method == zipfile.ZIP_DEFLATED and member.size:
        return _inflate(stored, member)
    try:
        data = _decompress(stored, member)
    except (lzma.LZMAError, OSError):
        raise _damage("it does not decompress to its stated size") from None
    if len(data) != member.size or imagecodecs.deflate_crc32(data) != member.crc:
        raise _damage("its CRC is wrong")
    return data


def _inflate(stored: bytes, member: Member) -> bytes:
    """As a gzip file, for which libdeflate checks the size and the CRC in the same call."""
    as_gzip_file = b"".join([_GZIP_HEADER, stored, struct.pack("<II", member.crc, member.size % 2**32)])
    try:
        return bytes(imagecodecs.gzip_decode(as_gzip_file, out=member.size))
    except imagecodecs.GzipError:
        raise _damage("it does not decompress to its stated size and CRC") from None


def _decompress(stored: bytes, member: Member) -> bytes:
    """No more than the stated size, which the caller has held against its limit."""
    if member.size == 0:
        return b""
    if member.method == zipfile.ZIP_STORED:
        return stored
    if member.method == zipfile.ZIP_BZIP2:
        return bz2.BZ2Decompressor().decompress(stored, member.size)
    # An .lzma file is zip's five bytes of properties, then a size (here "unknown"), then the stream.
    as_lzma_file = stored[4:9] + b"\xff" * 8 + stored[9:]
    return lzma.LZMADecompressor(lzma.FORMAT_ALONE, _MAX_LZMA_MEMORY).decompress(as_lzma_file, member.size)


def _damage(detail: str) -> SampleError:
    return SampleError(f"is damaged in its archive: {detail}", COPY_AGAIN)
