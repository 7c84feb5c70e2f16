"""Exception and warning types."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Collection, Hashable, Iterable
from itertools import islice
from numbers import Integral

# Not a port before a path with an @ in it, and not Azure's container@account.
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:(?!\d+/)[^\s@]*@|(?<=://)[^/\s@]*@(?![\w.]+\.core\.windows\.net)")
_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")
_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


def without_credentials(text: str) -> str:
    """`text` with the login and the query of every URL in it masked."""
    return _URL_QUERY.sub(r"\1?***", _URL_LOGIN.sub("***@", text))


def _one_line(message: str) -> str:
    # Keras buries an error in a long traceback and shows only its first line at the top.
    return without_credentials(" ".join(message.splitlines()))


class SeqloaderError(Exception):
    """The base of every error that seqloader raises. The message is one line, and the error pickles."""

    def __init__(self, message: str) -> None:
        super().__init__(_one_line(message))


class ConfigError(SeqloaderError, ValueError):
    """An argument is wrong, or does not fit the data."""


class ManifestError(SeqloaderError, ValueError):
    """A manifest cannot be built, read, saved or used."""


class StorageError(SeqloaderError, OSError):
    """The disk, mount or server failed, also after retries. The data may be fine."""

    def at(self, *, row: int, column: str, path: str | None = None) -> StorageError:
        return StorageError(f"Row {row}, column {column!r}: {self}")


class SampleError(SeqloaderError):
    """One file or record cannot be used. `row`, `column` and `path` say which, as far as they are known."""

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        *,
        kind: str = "unreadable",
        path: str | None = None,
        row: int | None = None,
        column: str | None = None,
    ) -> None:
        self.cause, self.remedy, self.kind = cause, remedy, kind
        self.path, self.row, self.column = path and without_credentials(path), row, column
        super().__init__(str(self))

    def __str__(self) -> str:
        place = [] if self.row is None else [f"row {self.row}"]
        place += [] if self.column is None else [f"column {self.column!r}"]
        prefix = ", ".join(place) + ": " if place else ""
        subject = "" if self.path is None else f"{self.path} "
        return _one_line(f"{prefix[:1].upper()}{prefix[1:]}{subject}{self.cause}. {self.remedy}".strip())

    def at(self, *, path: str | None = None, row: int | None = None, column: str | None = None) -> SampleError:
        """Fill in what the code that raised the error could not know."""
        self.path = path and without_credentials(path) if self.path is None else self.path
        self.row = row if self.row is None else self.row
        self.column = column if self.column is None else self.column
        self.args = (str(self),)
        return self


class ShardError(SampleError):
    """A TFRecord file, or its set, is damaged, incomplete or not what it should be."""


class SeqloaderWarning(UserWarning):
    """Something was left out, repeated or assumed, and you should know."""


def warn(message: str) -> None:
    """Warn, pointing at the nearest line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    warnings.warn(_one_line(message), SeqloaderWarning, stacklevel=level)


class WarnOnce:
    """Warns once for each topic, from any thread."""

    def __init__(self) -> None:
        self._first_callers: dict[Hashable, object] = {}

    def __call__(self, topic: Hashable, message: str) -> None:
        caller = object()
        if self._first_callers.setdefault(topic, caller) is caller:
            warn(message)


def listed(items: Iterable[object], most: int = 12) -> str:
    """The first few items as text for a message."""
    first = list(islice(items, most + 1))
    shown = ", ".join(repr(item) for item in first[:most])
    return f"{shown}, ..." if len(first) > most else shown or "none"


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ConfigError(f"{name}={value!r} is unknown. Pass one of {listed(choices)}.")


def require_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)
