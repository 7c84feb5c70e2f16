"""The TFRecord container: each record is a length, its CRC, the data, and the data's CRC."""

import zlib
from collections.abc import Iterator

import google_crc32c

from .. import storage
from ..errors import ShardError

MAX_RECORD_BYTES = 1 << 30
HEADER_BYTES = 12
FRAME_BYTES = 16

_BLOCK_BYTES = 8 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def checksum(data: bytes) -> bytes:
    """The masked CRC-32C of `data`, as TFRecord files store it."""
    crc = google_crc32c.value(data)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def frame(data: bytes) -> bytes:
    length = len(data).to_bytes(8, "little")
    return b"".join([length, checksum(length), data, checksum(data)])


def damage(path: str, record: int, offset: int, cause: str, kind: str = "unreadable") -> ShardError:
    remedy = "Copy or write the shard again."
    return ShardError(f"{cause} at record {record}, offset {offset}", remedy, path=path, kind=kind)


def missing(path: str, record: int = 0, offset: int = 0) -> ShardError:
    return damage(path, record, offset, "is missing, so reading failed", "missing")


def _has_valid_header(framed: bytes) -> bool:
    return framed[8:HEADER_BYTES] == checksum(framed[:8])


def unframe(framed: bytes, length: int, path: str, record: int, offset: int) -> tuple[bytes, int]:
    """The checked data of one record, which should have `length` bytes, and its CRC. The rest is for `damage`."""
    if len(framed) < length + FRAME_BYTES:
        raise damage(path, record, offset, "is cut off", "truncated")
    data, crc = framed[HEADER_BYTES:-4], framed[-4:]
    if crc != checksum(data) or not _has_valid_header(framed):
        raise damage(path, record, offset, "is damaged (wrong CRC)")
    return data, int.from_bytes(crc, "little")


def shard_info(path: str) -> storage.FileInfo:
    try:
        return storage.info(path)
    except FileNotFoundError:
        raise missing(path) from None


def compression(path: str) -> str:
    """How the file is compressed, going by its content: "GZIP", "ZLIB", or "" for not at all."""
    start = storage.read_range(path, 0, HEADER_BYTES)
    if not start or _has_valid_header(start):
        return ""
    if start.startswith(b"\x1f\x8b"):
        return "GZIP"
    return "ZLIB" if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0 else ""


def read_blocks(path: str) -> Iterator[bytes]:
    """The file's content, decompressed if need be, in pieces of bounded length."""
    size = shard_info(path).size
    blocks = (storage.read_range(path, at, min(_BLOCK_BYTES, size - at)) for at in range(0, size, _BLOCK_BYTES))
    try:
        yield from _inflated(blocks) if compression(path) else blocks
    except zlib.error as error:
        raise ShardError(f"is damaged or not a TFRecord file ({error})", "Copy it again.", path=path) from None


def _inflated(blocks: Iterator[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    for block in blocks:
        while block:
            if stream.eof:  # GZIP files may be joined end to end.
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield stream.decompress(block, _BLOCK_BYTES)
            block = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if not stream.eof:
        raise zlib.error("the compressed stream is cut off")


def scan(blocks: Iterator[bytes], path: str) -> Iterator[bytes]:
    """The data of every record in a file's `blocks`, each checked."""
    pending, record, offset = bytearray(), 0, 0

    def peek(count: int) -> bytes:
        try:
            while len(pending) < count and (block := next(blocks, None)) is not None:
                pending.extend(block)
        except ShardError as error:
            raise damage(path, record, offset, error.cause, error.kind) from None
        return bytes(pending[:count])

    while header := peek(HEADER_BYTES):
        if not _has_valid_header(header):
            if record:
                raise damage(path, record, offset, "is damaged or cut off")
            remedy = "If it is a shard, copy it again. If not, narrow the pattern so that it is left out."
            raise ShardError("is not a TFRecord file, or is damaged at record 0, offset 0", remedy, path=path)
        length = int.from_bytes(header[:8], "little")
        if length > MAX_RECORD_BYTES:
            raise damage(path, record, offset, f"announces {length:,} bytes, past the limit of {MAX_RECORD_BYTES:,},")
        yield unframe(peek(length + FRAME_BYTES), length, path, record, offset)[0]
        del pending[: length + FRAME_BYTES]
        record, offset = record + 1, offset + length + FRAME_BYTES
