"""Which encoding a CSV file is in. A legacy one is accepted only where the files on disk prove it."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from ....errors import ConfigError
from ...names import has_image_suffix
from ..errors import FormatError
from .layout import DELIMITERS, SPACES

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LEGACY = ("cp1252", "cp950", "gb18030", "cp932", "cp949", "cp1250", "cp1251", "mac_roman", "cp850")
_NOT_ASCII_LINE = re.compile(rb"(?:^|(?<=[\r\n]))[^\r\n\x80-\xff]*+[\x80-\xff][^\r\n]{0,4000}")
_BINARY = re.compile(rb"[\x00-\x08]")
_SAMPLED_LINES = 50
_CHUNK_BYTES = 1 << 22


def find_encoding(data: bytes, asked: str | None, count_files: Callable[[list[str]], int]) -> str:
    """An encoding that decodes all of `data`. `count_files` counts the cells that lead to a file."""
    stated = asked or next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    stated = stated or _unmarked_utf16(data[:200])
    if stated:
        if not _decodes(data, stated):
            raise FormatError(f"is not valid {stated}. Pass the encoding= that it was saved in, or save it as UTF-8.")
        return stated
    if _BINARY.search(data[:4096]):
        raise FormatError("is not a pickle, a Parquet file or CSV text: it has NUL or control bytes. Save it again.")
    if _decodes(data, "utf-8"):
        return "utf-8"
    lines = [line[0] for line in islice(_NOT_ASCII_LINE.finditer(data), _SAMPLED_LINES)]
    found = {name: count_files(_path_cells(lines, name)) for name in _LEGACY if _decodes(data, name)}
    best = [name for name, count in found.items() if count and count == max(found.values())]
    if len({b"\n".join(lines).decode(name, "replace") for name in best}) != 1:
        raise FormatError(
            "is not UTF-8, and the files on disk do not settle its encoding. Pass encoding=, such as "
            "'cp1252', 'big5' or 'gbk', or save it as UTF-8."
        )
    return best[0]


def _unmarked_utf16(head: bytes) -> str | None:
    for name, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if 2 * high.count(0) > len(high) and not _BINARY.search(low):
            return name
    return None


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        "".encode(encoding)
        decoder = codecs.getincrementaldecoder(encoding)()
        for start in range(0, len(data), _CHUNK_BYTES):
            decoder.decode(data[start : start + _CHUNK_BYTES], final=start + _CHUNK_BYTES >= len(data))
    except (LookupError, TypeError):
        raise ConfigError(f"encoding={encoding!r} is unknown. Pass one such as 'cp1252' or 'big5'.") from None
    except UnicodeError:
        return False
    return True


def _path_cells(lines: list[bytes], encoding: str) -> list[str]:
    texts = [line.decode(encoding, "replace") for line in lines]
    delimiter = max(DELIMITERS, key="".join(texts).count)
    cells = []
    with suppress(csv.Error):
        for row in csv.reader(texts, delimiter=delimiter, skipinitialspace=True):
            cells += [cell.strip(SPACES) for cell in row]
    return [cell for cell in cells if not cell.isascii() and has_image_suffix(cell)]
