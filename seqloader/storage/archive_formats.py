"""What a zip or tar file holds, as a tree of folders, files and links, and how a zip's member is unpacked.

`zipfile` reads a zip's directory. Stored and deflated members are read here, in half of its time.
"""

import io
import lzma
import os
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from typing import IO, NamedTuple

import imagecodecs

from ..errors import ManifestError, SampleError
from .access import read_at

UNPACK = "Unpack the archive, and use its folder."
COPY_AGAIN = "Download or copy the archive again."
COMPRESSED = re.compile(rb"\x1f\x8b\x08|BZh[1-9]1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd")
_OTHER_ARCHIVE = re.compile(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07")
_MAX_LINKS = 40  # As on Linux.
_LONGEST_PATH = 4096
_LONGEST_TAR_HEADER = 1 << 20
_TAR_HEADER_TYPES = b"LKxgX"  # Long names and extended headers, which `tarfile` reads whole.
_ZIP_START = b"PK\x03\x04"
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_UNICODE_PATH_FIELD = 0x7075
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_HEADER = struct.Struct("<4s22xHH")  # The signature, and the lengths of the name and of the extra field.
_USUAL_HEADER_BYTES = 512  # at most
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)


class Member(NamedTuple):
    """Where a file lies in its archive, and how it is stored."""

    offset: int  # of its header in a zip, and of its content in a tar
    size: int
    stored_size: int
    method: int = 0  # zip's number for the compression; 0 is none
    crc: int | None = None  # None in a tar
    obstacle: str = ""  # why it cannot be read in place, in words that follow the path


def plain_name(name: str) -> str:
    """`name` with `/` between folders and no `./`, as from the top of the archive. The top itself is ""."""
    name = posixpath.normpath(name.replace("\\", "/").lstrip("/"))
    return "" if name == "." else name


class Contents:
    """The members of one archive by their plain names. Of two with one name the later counts, as in unpacking."""

    def __init__(self) -> None:
        self.files: dict[str, Member] = {}
        self.folders: dict[str, set[str]] = {"": set()}
        self.is_whole = True  # False for a tar that breaks off, whose first members can still be read
        self._links: dict[str, str] = {}

    def add_file(self, name: str, member: Member) -> None:
        if name := self._enter(name):
            self.files[name] = member

    def add_folder(self, name: str) -> None:
        if name := self._enter(name):
            self.folders.setdefault(name, set())

    def add_link(self, name: str, target: str) -> None:
        if name := self._enter(name):
            self.files.pop(name, None)
            self._links[name] = target[:_LONGEST_PATH]

    def add_hard_link(self, name: str, original: str) -> None:
        original = plain_name(original)
        if original in self.files:
            self.add_file(name, self.files[original])
        else:  # Without its original it is listed, and reads as a missing file.
            self.add_link(name, self._links.get(original, "/"))

    def _enter(self, name: str) -> str:
        """Put a name in its folder, and return it in plain form. A name that is passed over gives ""."""
        if len(name) > _LONGEST_PATH:
            raise ValueError(f"a name has {len(name):,} characters")
        name = plain_name(name)
        if name.partition("/")[0] in ("..", "__MACOSX"):
            return ""
        self._links.pop(name, None)
        path = name
        while path:
            path, _, child = path.rpartition("/")
            is_known = path in self.folders
            self.folders.setdefault(path, set()).add(child)
            if is_known:
                break
        return name

    def resolve(self, name: str) -> str | None:
        """The plain name that `name` leads to, or None if its links loop or leave the archive."""
        if name in self.files:
            return name
        steps, path, links = name.replace("\\", "/").split("/"), "", 0
        while steps:
            path = plain_name(posixpath.join(path, steps.pop(0)))
            if path == "..":
                return None
            if path in self._links:
                links += 1
                if links > _MAX_LINKS or self._links[path].startswith("/"):
                    return None
                steps, path = self._links[path].split("/") + steps, posixpath.dirname(path)
        return path

    def files_in(self, folder: str, recursive: bool, archive: str) -> list[str]:
        """The files under a resolved `folder`, relative to it. Links are followed, and loops end."""

        @cache
        def children(folder: str) -> list[tuple[str, str | None]]:
            return [(name, self.resolve(posixpath.join(folder, name))) for name in self.folders[folder]]

        allowance = 100_000 + 100 * sum(map(len, self.folders.values()))
        names, pending = [], [(folder, "", frozenset([folder]))]
        while pending:
            folder, prefix, ancestors = pending.pop()
            allowance -= len(children(folder))
            if allowance < 0:
                cause = "has links to folders that repeat its files over a hundred times"
                raise ManifestError(f"{archive} {cause}. Pack it without those links.")
            for name, target in children(folder):
                if target is None or target not in self.folders:
                    names.append(prefix + name)
                elif recursive and target not in ancestors:
                    pending.append((target, f"{prefix}{name}/", ancestors | {target}))
        return names


def read_contents(archive: str, file: IO[bytes]) -> Contents:
    """What the open `file` holds, whose path is `archive`. Its kind is known by its content."""
    start = file.read(tarfile.BLOCKSIZE)
    if COMPRESSED.match(start):
        remedy = "Unpack it with `tar -xf`, or decompress it to a plain .tar."
        raise ManifestError(f"{archive} is a compressed tar, which has no random access. {remedy}")
    if _OTHER_ARCHIVE.match(start):
        raise ManifestError(f"{archive} is a 7z or RAR archive, but only zip and tar are read in place. {UNPACK}")
    try:
        # A tar that ends with a zip would pass for one.
        if start.startswith(_ZIP_START) or (start[257:262] != b"ustar" and zipfile.is_zipfile(file)):
            return _zip_contents(file)
        return _tar_contents(file)
    except (zipfile.BadZipFile, tarfile.TarError, SampleError, RuntimeError, ValueError) as error:
        cause = f"is cut off, damaged, or no zip or tar file ({str(error).rstrip('.')})"
        raise ManifestError(f"{archive} {cause}. {COPY_AGAIN}") from None


class _TarEntry(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # tarfile's hook for subclasses
        if self.type in _TAR_HEADER_TYPES and not 0 <= self.size <= _LONGEST_TAR_HEADER:
            raise tarfile.ReadError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_contents(file: IO[bytes]) -> Contents:
    """A tar has no directory, so every header is read. Tars that `cat` has joined follow each other."""
    contents, start, size = Contents(), 0, os.fstat(file.fileno()).st_size
    after_end_mark = False
    while True:
        file.seek(start)
        with tarfile.TarFile(fileobj=file, tarinfo=_TarEntry) as archive, suppress(tarfile.ReadError):
            for entry in archive:
                _add_tar_entry(entry, contents)
                if archive.offset > size:
                    break
        # At a damaged header `tarfile` stops in silence. A whole tar has zeros there, and then anything as padding.
        end = min(archive.offset, size)
        following = _after_zeros(file, end)
        if following == end:
            contents.is_whole = after_end_mark and start == end and size - end < tarfile.RECORDSIZE
            return contents
        if following == size:
            return contents
        start, after_end_mark = following, following - end >= 2 * tarfile.BLOCKSIZE


def _after_zeros(file: IO[bytes], position: int) -> int:
    """Where the first block from `position` on starts that is not a whole block of zeros."""
    file.seek(position)
    while file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE):
        position += tarfile.BLOCKSIZE
    return position


def _add_tar_entry(entry: tarfile.TarInfo, contents: Contents) -> None:
    if entry.size < 0:
        raise tarfile.ReadError("a member has a negative size")
    if entry.isdir():
        contents.add_folder(entry.name)
    elif entry.issym():
        contents.add_link(entry.name, entry.linkname)
    elif entry.islnk():
        contents.add_hard_link(entry.name, entry.linkname)
    elif entry.isfile():
        obstacle = ""
        if entry.issparse():
            obstacle = "is stored as a sparse file, which cannot be read in place"
        contents.add_file(entry.name, Member(entry.offset_data, entry.size, entry.size, obstacle=obstacle))


def _zip_contents(file: IO[bytes]) -> Contents:
    contents = Contents()
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
    archive_size = os.fstat(file.fileno()).st_size
    names = "\n".join(entry.orig_filename for entry in entries)
    has_backslashes = "/" not in names and re.search(r"[ -~]\\", names) is not None
    for entry in entries:
        if not 0 <= entry.header_offset < archive_size:
            raise zipfile.BadZipFile("a member lies outside the file")
        name = _zip_name(entry, has_backslashes)
        member = Member(
            entry.header_offset, entry.file_size, entry.compress_size, entry.compress_type, entry.CRC, _obstacle(entry)
        )
        is_link = stat.S_ISLNK(entry.external_attr >> 16) and max(member.size, member.stored_size) <= _LONGEST_PATH
        if name.endswith(("/", "\\")):
            contents.add_folder(name)
        elif is_link and not member.obstacle:
            contents.add_link(name, os.fsdecode(unzip(file.fileno(), member)))
        else:
            contents.add_file(name, member)
    return contents


def _zip_name(entry: zipfile.ZipInfo, has_backslashes: bool) -> str:
    """`has_backslashes` says whether this zip puts them between folders."""
    if entry.flag_bits & _UTF8_NAME:
        return entry.filename
    stored = entry.orig_filename.encode("cp437")
    with suppress(UnicodeError):  # The zip programs of macOS and Linux write UTF-8 without saying so.
        return (_unicode_path(entry.extra, stored) or stored).decode()
    # In Big5, Shift-JIS and GBK a character's second byte may be that of a backslash. A look-alike takes its place.
    second_byte = r"(?<=[^\0-\x7f])\\"
    if has_backslashes:
        second_byte += r"(?=[.\\])"
    return re.sub(second_byte, "\N{FULLWIDTH REVERSE SOLIDUS}", entry.orig_filename)


def _unicode_path(extra: bytes, stored_name: bytes) -> bytes | None:
    """The name in an Info-ZIP Unicode Path field, which `zipfile` reads only from Python 3.12 on."""
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + length], extra[4 + length :]
        if kind == _UNICODE_PATH_FIELD and field[:5] == struct.pack("<BI", 1, zlib.crc32(stored_name)):
            return field[5:]
    return None


def _obstacle(entry: zipfile.ZipInfo) -> str:
    if entry.flag_bits & _ENCRYPTED:
        return "is encrypted with a password"
    if entry.compress_type not in _METHODS:
        return f"is compressed by zip method {entry.compress_type}, which cannot be read in place"
    return ""


def read_stored(descriptor: int, member: Member, start: int, length: int) -> bytes:
    """A range of the bytes that the open archive stores for `member`. It must lie within them."""
    if member.crc is None:
        return read_at(descriptor, member.offset + start, length)
    # A zip's header comes first. One read takes both, unless the header is unusually long or the range is further on.
    head = read_at(descriptor, member.offset, _HEADER.size if start else _USUAL_HEADER_BYTES + length)
    if len(head) < _HEADER.size or not head.startswith(_ZIP_START):
        raise _damage("its header is gone")
    start += _HEADER.size + sum(_HEADER.unpack_from(head)[1:])
    if start + length <= len(head):
        return head[start : start + length]
    return read_at(descriptor, member.offset + start, length)


def unzip(descriptor: int, member: Member) -> bytes:
    """The checked content of `member`, in the zip that is open as `descriptor`."""
    data = read_stored(descriptor, member, 0, member.stored_size)
    try:
        if member.method == zipfile.ZIP_DEFLATED and member.size:
            # As a gzip file, for which libdeflate checks the size and the CRC in the same call.
            as_gzip_file = b"".join([_GZIP_HEADER, data, struct.pack("<II", member.crc, member.size % 2**32)])
            return bytes(imagecodecs.gzip_decode(as_gzip_file, out=member.size))
        if member.method != zipfile.ZIP_STORED:
            # Not `ZipFile.read`, for which the whole directory would be parsed again.
            entry = zipfile.ZipInfo()
            entry.compress_type, entry.compress_size, entry.file_size = member.method, len(data), member.size
            data = zipfile.ZipExtFile(io.BytesIO(data), "r", entry).read(member.size)
    except (imagecodecs.GzipError, lzma.LZMAError, OSError, EOFError):
        raise _damage("it does not decompress to its stated size and CRC") from None
    if len(data) != member.size or imagecodecs.deflate_crc32(data) != member.crc:
        raise _damage("its CRC is wrong")
    return data


def _damage(detail: str) -> SampleError:
    return SampleError(f"is damaged in its archive: {detail}", COPY_AGAIN)
