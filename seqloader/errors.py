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
# Control codes, marks that reverse the text's direction, and the bytes of a file name that is not UTF-8.
_TERMINAL_CODE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


def without_credentials(text: str) -> str:
    """`text` with the login and the query of every URL in it masked."""
    return _URL_QUERY.sub(r"\1?***", _URL_LOGIN.sub("***@", text))


def for_terminal(text: str) -> str:
    """`text` without credentials, and with the characters that a terminal would act on spelled out."""
    return _TERMINAL_CODE.sub(lambda code: ascii(code[0])[1:-1], without_credentials(text))


def _one_line(message: str) -> str:
    # Keras buries an error in a long traceback and shows only its first line at the top.
    return for_terminal(" ".join(message.splitlines()))


class SeqloaderError(Exception):
    """The base of every error that seqloader raises. It can be pickled.

    Its message is one line, with control codes spelled out and the login and query of any URL masked.
    """

    def __init__(self, message: str) -> None:
        super().__init__(_one_line(message))


class ConfigError(SeqloaderError, ValueError):
    """An argument is wrong, or does not fit the data. It is also a `ValueError`."""


class ManifestError(SeqloaderError, ValueError):
    """A manifest cannot be built, read, saved or used. It is also a `ValueError`."""


class StorageError(SeqloaderError, OSError):
    """The disk, mount or server failed, also after retries. It is also an `OSError`.

    The data may be fine, so `on_error="replace"` never replaces a row for it.
    """

    def at(self, *, row: int, column: str, path: str | None = None) -> StorageError:
        """Return a copy whose message starts with the `row` and the `column`. It has the `path` already."""
        return StorageError(f"Row {row}, column {column!r}: {self}")


class SampleError(SeqloaderError):
    """One file or record cannot be used.

    Each argument is also an attribute. `path`, `row` and `column` are None where they are not known.

    Args:
        cause: What is wrong, in words that follow the path, such as "is empty".
        remedy: A sentence that says what to do about it.
        kind: The kind of problem as `check_manifest` reports it, such as "missing" or "truncated".
        path: The file or shard that was being read.
        row: The position of the row in the manifest, from 0.
        column: The column of the manifest that was being read.
    """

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
        self.cause = cause
        self.remedy = remedy
        self.kind = kind
        self.path = path and without_credentials(path)
        self.row = row
        self.column = column
        super().__init__(str(self))

    def __str__(self) -> str:
        location = []
        if self.row is not None:
            location.append(f"row {self.row}")
        if self.column is not None:
            location.append(f"column {self.column!r}")
        message = f"{self.cause}. {self.remedy}"
        if self.path is not None:
            message = f"{self.path} {message}"
        if location:
            prefix = ", ".join(location)
            message = f"{prefix[0].upper()}{prefix[1:]}: {message}"
        return _one_line(message.strip())

    def at(self, *, path: str | None = None, row: int | None = None, column: str | None = None) -> SampleError:
        """Fill in what the code that raised the error could not know, and return the same error."""
        if self.path is None:
            self.path = path and without_credentials(path)
        if self.row is None:
            self.row = row
        if self.column is None:
            self.column = column
        self.args = (str(self),)
        return self


class ShardError(SampleError):
    """A TFRecord file, or its set, is damaged, incomplete or not what it should be.

    It has the attributes of a `SampleError`, and `path` is the shard or its folder.
    """


class SeqloaderWarning(UserWarning):
    """Something was left out, repeated or assumed, and you should know.

    To stop at any of them, call `warnings.simplefilter("error", SeqloaderWarning)`.
    """


def warn(message: str) -> None:
    """Warn with `message`, pointing at the nearest line outside this package."""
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


def describe_error(error: Exception) -> str:
    """An error from a user's function, for a message. Ours say all in their text, and others need their type."""
    if isinstance(error, SeqloaderError):
        return str(error)
    return repr(error)


def listed(items: Iterable[object], most: int = 12) -> str:
    """The first `most` of `items`, as text for a message."""
    first = list(islice(items, most + 1))
    shown = ", ".join(repr(item) for item in first[:most])
    if len(first) > most:
        return f"{shown}, ..."
    return shown or "none"


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise a `ConfigError` unless the `value` of the argument `name` is one of its `choices`."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ConfigError(f"{name}={value!r} is unknown. Pass one of {listed(choices)}.")


def require_count(name: str, value: object, least: int = 1) -> int:
    """The `value` of the argument `name` as an `int`, or a `ConfigError` if it is no whole number or is too small."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)
