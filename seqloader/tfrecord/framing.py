"""The TFRecord container: each record is a length, its CRC, the data, and the data's CRC."""

import struct
import zlib
from collections.abc import Iterator

import google_crc32c

from .. import storage
from ..errors import ShardError

MAX_RECORD_BYTES = 1 << 30
HEADER_BYTES = 12
FRAME_BYTES = 16

_HEADER = struct.Struct("<QI")
_BLOCK_BYTES = 8 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def checksum(data: bytes) -> int:
    """The masked CRC-32C of `data`, as TFRecord files store it."""
    crc = google_crc32c.value(data)
    return int((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(data: bytes) -> bytes:
    length = len(data).to_bytes(8, "little")
    return b"".join([_HEADER.pack(len(data), checksum(length)), data, checksum(data).to_bytes(4, "little")])


def damage(path: str, record: int, offset: int, cause: str, kind: str = "unreadable") -> ShardError:
    """The error for the shard's record of that number, which starts at `offset`. `cause` follows the path."""
    remedy = "Copy or write the shard again."
    return ShardError(f"{cause} at record {record}, offset {offset}", remedy, path=path, kind=kind)


def _has_valid_header(framed: bytes) -> bool:
    return len(framed) >= HEADER_BYTES and _HEADER.unpack_from(framed)[1] == checksum(framed[:8])


def unframe(framed: bytes, length: int, path: str, record: int, offset: int) -> tuple[bytes, int]:
    """The checked data of one record, which should have `length` bytes, and its CRC. The rest is for `damage`."""
    if len(framed) < length + FRAME_BYTES:
        raise damage(path, record, offset, "is cut off", "truncated")
    data = framed[HEADER_BYTES:-4]
    crc = checksum(data)
    if crc != int.from_bytes(framed[-4:], "little") or not _has_valid_header(framed):
        raise damage(path, record, offset, "is damaged (wrong CRC)")
    return data, crc


def compression(path: str) -> str:
    """How the file at `path` is compressed, going by its content: "GZIP", "ZLIB", or "" for not at all."""
    start = storage.read_range(path, 0, HEADER_BYTES)
    if not start or _has_valid_header(start):
        return ""
    if start.startswith(b"\x1f\x8b"):
        return "GZIP"
    if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0:
        return "ZLIB"
    raise _not_a_tfrecord(path)


def _not_a_tfrecord(path: str) -> ShardError:
    cause = "is not a TFRecord file, or is damaged at record 0, offset 0"
    remedy = "If it is a shard, copy it again. If not, narrow the pattern so that it is left out."
    return ShardError(cause, remedy, path=path)


def read_blocks(path: str, size: int) -> Iterator[bytes]:
    """The first `size` bytes of the file at `path`, in pieces of bounded length."""
    for start in range(0, size, _BLOCK_BYTES):
        yield storage.read_range(path, start, min(_BLOCK_BYTES, size - start))


def inflate(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Decompress in bounded pieces. Raises `zlib.error` where the stream is damaged or cut off."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    for block in blocks:
        while block:
            if stream.eof:  # GZIP files may be joined end to end.
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield stream.decompress(block, _BLOCK_BYTES)
            if stream.eof:
                block = stream.unused_data
            else:
                block = stream.unconsumed_tail
    yield stream.flush()
    if not stream.eof:
        raise zlib.error("the compressed stream is cut off")


def scan(blocks: Iterator[bytes], path: str) -> Iterator[bytes]:
    """The data of every record in a stream of blocks, each checked."""
    pending, record, offset = bytearray(), 0, 0

    def peek(count: int) -> bytes:
        try:
            while len(pending) < count and (block := next(blocks, None)) is not None:
                pending.extend(block)
        except zlib.error as error:
            raise damage(path, record, offset, f"is damaged or not a TFRecord file ({error})") from None
        return bytes(pending[:count])

    while header := peek(HEADER_BYTES):
        if len(header) < HEADER_BYTES:
            raise damage(path, record, offset, "is cut off", "truncated")
        if not _has_valid_header(header):
            if record == 0:
                raise _not_a_tfrecord(path)
            raise damage(path, record, offset, "is damaged (wrong CRC)")
        length = _HEADER.unpack(header)[0]
        if length > MAX_RECORD_BYTES:
            cause = f"announces {length:,} bytes, past the limit of {MAX_RECORD_BYTES:,},"
            raise damage(path, record, offset, cause)
        yield unframe(peek(length + FRAME_BYTES), length, path, record, offset)[0]
        del pending[: length + FRAME_BYTES]
        record, offset = record + 1, offset + length + FRAME_BYTES
