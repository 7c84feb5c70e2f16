"""Paths that lead into zip and tar files, such as `cad.zip/Nut/a.png`.

An archive is opened for each read, or for a few in a row. So threads and forks share no handle, none stays open, and
a changed archive is noticed at once. Nothing is ever unpacked to disk.
"""

from __future__ import annotations

import errno
import io
import lzma
import os
import posixpath
import re
import stat
import struct
import tarfile
import threading
import zipfile
import zlib
from contextlib import closing, suppress
from typing import IO, NamedTuple

import imagecodecs

from ..concurrency import PerProcess
from ..errors import ManifestError, SampleError
from .access import READ_FLAGS, check_size, read_at

Version = tuple[int, int, int]
Children = dict[str, str | None]  # the names in a folder, each with the real folder that it leads to, if any

_UNPACK = "Unpack the archive, and use its folder."
_COPY_AGAIN = "Download or copy the archive again."
_SUFFIX = re.compile(r"\.(?i:zip|tar(?:\.(?:gz|bz2|xz|zst))?|tgz|tbz2|txz|7z|rar)(?![^/\\])")
_COMPRESSED = re.compile(rb"\x1f\x8b\x08|BZh[1-9]1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd")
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

_known: dict[str, Archive] = {}
_opening = PerProcess(threading.Lock)

could_be_archive = _SUFFIX.search


def possible_archives(path: str) -> list[str]:
    """Each start of `path` that is named like an archive, shortest first."""
    return [path[: suffix.end()] for suffix in _SUFFIX.finditer(path)]


class Inside(NamedTuple):
    """A place in an archive, which need not exist."""

    file: str
    name: str  # "" for the top folder
    version: Version

    def archive(self) -> Archive:
        return _archive(self.file, self.version)


def find_inside(path: str) -> Inside | None:
    """The archive that the local `path` is or leads into, if any. A folder that is named like one is a folder."""
    for file in possible_archives(path):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode):
            return Inside(file, path[len(file) + 1 :], _version(status))
    return None


class LastArchive:
    """Keeps one archive open for a few reads in a row, by one thread. Opening and closing each give up the GIL."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def open(self, archive: str) -> int:
        if archive not in self._descriptors:
            self.close()
            self._descriptors[archive] = os.open(archive, READ_FLAGS)
        return self._descriptors[archive]

    def close(self) -> None:
        if self._descriptors:
            os.close(self._descriptors.popitem()[1])


def read_inside(path: str, limit: int, last: LastArchive | None = None, span: range | None = None) -> bytes | None:
    """What `Archive.read` gives for the local `path`, or None if it leads into no archive.

    This runs for every picture, and each system call gives up the GIL, so the archive is not looked up first.
    """
    if last is None:
        with closing(LastArchive()) as last:
            return read_inside(path, limit, last, span)
    for file in possible_archives(path):
        name = path[len(file) + 1 :]
        if not name:
            return None
        try:
            descriptor = last.open(file)
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                return _archive(file, _version(status)).read(descriptor, name, limit, span)
        except SampleError as error:
            raise error.at(path=path) from None
        except OSError:
            last.close()  # A retry then opens whatever the path names by now.
            if not os.path.isdir(file):  # Windows opens no folder.
                raise
    return None


def _version(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _being_changed() -> OSError:
    return OSError(errno.ESTALE, "The archive is being changed")


def _archive(path: str, version: Version) -> Archive:
    """An archive is listed once in a process, and again when its `version` has changed."""
    if (known := _known.get(path)) and version in known.versions:
        return known
    with _opening.get(), open(path, "rb") as file:
        if path not in _known or version not in _known[path].versions:
            # One file has two versions on Windows, where these two calls mean different things by ctime.
            opened, named = os.fstat(file.fileno()), os.stat(path)
            versions = {_version(opened), _version(named)}
            if version not in versions or not os.path.samestat(opened, named):
                raise _being_changed()
            _known[path] = Archive(path, file, versions)
        return _known[path]


def holds_several_files(place: Inside) -> bool:
    """Whether an archive is more than one packed file, as a compressed manifest is."""
    with open(place.file, "rb") as file:
        if _COMPRESSED.match(file.read(16)):  # Looking inside is slow, and pandas names its files rows.csv.tar.gz.
            return not re.search(r"\.(csv|tsv|txt|pkl|pickle|parquet)\.", os.path.basename(place.file).lower())
    try:
        return sum(not os.path.basename(name).startswith("._") for name in place.archive().files) > 1
    except ManifestError:
        return False


class Member(NamedTuple):
    """Where a file lies in its archive, and how it is stored."""

    offset: int  # of its header in a zip, and of its content in a tar
    size: int
    stored_size: int
    method: int = 0  # zip's number for the compression; 0 is none
    crc: int | None = None  # None in a tar
    obstacle: str = ""  # why it cannot be read in place, in words that follow the path


def _plain_name(name: str) -> str:
    """`name` with `/` between folders and no `./`, as from the top of the archive. The top itself is ""."""
    name = posixpath.normpath(name.replace("\\", "/").lstrip("/"))
    return "" if name == "." else name


class Archive:
    """The members of a zip or tar file by their plain names. Of two with one name the later counts, as in unpacking."""

    def __init__(self, path: str, file: IO[bytes], versions: set[Version]) -> None:
        self.path, self.versions = path, versions
        self.files: dict[str, Member] = {}
        self.folders: dict[str, set[str]] = {"": set()}
        self._links: dict[str, str] = {}
        self._is_whole = True  # False for a tar that breaks off, whose first members can still be read
        start, size = file.read(tarfile.BLOCKSIZE), os.fstat(file.fileno()).st_size
        if _COMPRESSED.match(start):
            remedy = "Unpack it with `tar -xf`, or decompress it to a plain .tar."
            raise ManifestError(f"{path} is a compressed tar, which has no random access. {remedy}")
        if _OTHER_ARCHIVE.match(start):
            raise ManifestError(f"{path} is a 7z or RAR archive, but only zip and tar are read in place. {_UNPACK}")
        try:
            # A tar that ends with a zip would pass for one.
            if start.startswith(_ZIP_START) or (start[257:262] != b"ustar" and zipfile.is_zipfile(file)):
                self._list_zip(file, size)
            else:
                self._list_tar(file, size)
        except (zipfile.BadZipFile, tarfile.TarError, SampleError, RuntimeError, ValueError) as error:
            cause = f"is cut off, damaged, or no zip or tar file ({str(error).rstrip('.')})"
            raise ManifestError(f"{path} {cause}. {_COPY_AGAIN}") from None

    def _list_zip(self, file: IO[bytes], size: int) -> None:
        with zipfile.ZipFile(file) as listing:
            entries = listing.infolist()
        names = "\n".join(entry.orig_filename for entry in entries)
        has_backslashes = "/" not in names and re.search(r"[ -~]\\", names) is not None
        for entry in entries:
            if not 0 <= entry.header_offset < size:
                raise zipfile.BadZipFile("a member lies outside the file")
            name, member = _zip_name(entry, has_backslashes), _zip_member(entry)
            is_link = stat.S_ISLNK(entry.external_attr >> 16) and max(member.size, member.stored_size) <= _LONGEST_PATH
            if name.endswith(("/", "\\")):
                self._add(name, None)
            elif is_link and not member.obstacle:
                self._add(name, os.fsdecode(_unzip(file.fileno(), member)))
            else:
                self._add(name, member)

    def _list_tar(self, file: IO[bytes], size: int) -> None:
        """A tar has no directory, so every header is read. Tars that `cat` has joined follow each other."""
        start, after_end_mark = 0, False
        while True:
            file.seek(start)
            with tarfile.TarFile(fileobj=file, tarinfo=_TarEntry) as entries, suppress(tarfile.ReadError):
                for entry in entries:
                    self._add_tar_entry(entry)
                    if entries.offset > size:
                        break
            # At a damaged header `tarfile` stops in silence. A whole tar has zeros there, and then any padding.
            following = end = file.seek(min(entries.offset, size))
            while file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE):
                following += tarfile.BLOCKSIZE
            if following == end:
                self._is_whole = after_end_mark and start == end and size - end < tarfile.RECORDSIZE
                return
            if following == size:
                return
            start, after_end_mark = following, following - end >= 2 * tarfile.BLOCKSIZE

    def _add_tar_entry(self, entry: tarfile.TarInfo) -> None:
        if entry.size < 0:
            raise tarfile.ReadError("a member has a negative size")
        if entry.isdir():
            self._add(entry.name, None)
        elif entry.issym():
            self._add(entry.name, entry.linkname)
        elif entry.islnk():  # Without its original it is listed, and reads as a missing file.
            original = _plain_name(entry.linkname)
            self._add(entry.name, self.files.get(original) or self._links.get(original, "/"))
        elif entry.isfile():
            obstacle = "is stored as a sparse file, which cannot be read in place" if entry.issparse() else ""
            self._add(entry.name, Member(entry.offset_data, entry.size, entry.size, obstacle=obstacle))

    def _add(self, name: str, content: Member | str | None) -> None:
        """Add a file, a link to the name in `content`, or with None a folder."""
        if len(name) > _LONGEST_PATH:
            raise ValueError(f"a name has {len(name):,} characters")
        name = _plain_name(name)
        if name.partition("/")[0] in ("", "..", "__MACOSX"):
            return
        self._links.pop(name, None)
        if content is None:
            self.folders.setdefault(name, set())
        elif isinstance(content, str):
            self.files.pop(name, None)
            self._links[name] = content[:_LONGEST_PATH]
        else:
            self.files[name] = content
        while name:
            name, _, child = name.rpartition("/")
            is_known = name in self.folders
            self.folders.setdefault(name, set()).add(child)
            if is_known:
                break

    def resolve(self, name: str) -> str | None:
        """The plain name that `name` leads to, or None if its links loop or leave the archive."""
        if name in self.files:
            return name
        steps, path, links = name.replace("\\", "/").split("/"), "", 0
        while steps:
            path = _plain_name(posixpath.join(path, steps.pop(0)))
            if path == "..":
                return None
            if path in self._links:
                links += 1
                if links > _MAX_LINKS or self._links[path].startswith("/"):
                    return None
                steps, path = self._links[path].split("/") + steps, posixpath.dirname(path)
        return path

    def children(self, name: str) -> Children:
        if not self._is_whole:
            raise ManifestError(f"{self.path} is cut off or damaged after {len(self.files):,} files. {_COPY_AGAIN}")
        folder = self.resolve(name)
        if folder is None or folder not in self.folders:
            raise FileNotFoundError(name)
        targets = {child: self.resolve(posixpath.join(folder, child)) for child in self.folders[folder]}
        return {child: target if target in self.folders else None for child, target in targets.items()}

    def member(self, name: str) -> Member:
        if member := self.files.get(self.resolve(name) or ""):
            return member
        if not self._is_whole:
            raise self._cut_off(name)
        raise FileNotFoundError(name)

    def read(self, descriptor: int, name: str, limit: int, span: range | None) -> bytes:
        """A member of the open archive, or a `span` of its bytes. No more than `limit` bytes are unpacked."""
        member = self.member(name)
        if member.obstacle:
            raise SampleError(member.obstacle, _UNPACK)
        if span is None:
            check_size(max(member.size, member.stored_size), limit)
            if member.crc is not None:
                return _unzip(descriptor, member)
            data = _read_stored(descriptor, member, 0, member.size)
        elif member.method:
            if max(member.size, member.stored_size) > limit:
                cause = "is compressed, so its records have no random access"
                raise ManifestError(f"{os.path.join(self.path, name)} {cause}. {_UNPACK}")
            return _unzip(descriptor, member)[span.start : span.stop]
        else:
            data = _read_stored(descriptor, member, span.start, max(min(span.stop, member.size) - span.start, 0))
        if _version(os.fstat(descriptor)) not in self.versions:  # No checksum says that these are the member's bytes.
            raise _being_changed()
        if span is None and len(data) < member.size:
            raise self._cut_off(name)
        return data

    def _cut_off(self, name: str) -> SampleError:
        cause = "is not in the part of its archive that can be read, as the rest is cut off or damaged"
        return SampleError(cause, _COPY_AGAIN, kind="truncated", path=os.path.join(self.path, name))


class _TarEntry(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # tarfile's hook for subclasses
        if self.type in _TAR_HEADER_TYPES and not 0 <= self.size <= _LONGEST_TAR_HEADER:
            raise tarfile.ReadError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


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


def _zip_member(entry: zipfile.ZipInfo) -> Member:
    obstacle = ""
    if entry.flag_bits & _ENCRYPTED:
        obstacle = "is encrypted with a password"
    elif entry.compress_type not in _METHODS:
        obstacle = f"is compressed by zip method {entry.compress_type}, which cannot be read in place"
    return Member(entry.header_offset, entry.file_size, entry.compress_size, entry.compress_type, entry.CRC, obstacle)


def _read_stored(descriptor: int, member: Member, start: int, length: int) -> bytes:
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


def _unzip(descriptor: int, member: Member) -> bytes:
    """The checked content of `member`, in half of the time that `zipfile` takes."""
    data = _read_stored(descriptor, member, 0, member.stored_size)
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
    return SampleError(f"is damaged in its archive: {detail}", _COPY_AGAIN)
