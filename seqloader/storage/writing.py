"""Writing files so that they appear whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from .clients import filesystem
from .paths import is_url
from .retry import blaming_storage, retrying


@contextmanager
def atomic_write(path: str, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that replaces `path` when the block ends without an error. Makes missing folders.

    Args:
        path: A local path or a URL.
        durable: False skips the flush to disk: enough to survive a kill, though not a power cut.
    """
    if is_url(path):
        writing = _uploading(path)
    else:
        writing = _replacing(path, durable)
    with blaming_storage("write", path), writing as file:
        yield file


@contextmanager
def _replacing(path: str, durable: bool) -> Iterator[IO[bytes]]:
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


@contextmanager
def _uploading(url: str) -> Iterator[IO[bytes]]:
    files, path = filesystem(url)

    def upload() -> None:
        files.put_file(local, path)

    # An object store shows an upload only once it is complete, and a local copy can be sent again.
    with tempfile.TemporaryDirectory(prefix="seqloader-") as folder:
        local = os.path.join(folder, "upload")
        with open(local, "wb") as file:
            yield file
        retrying(upload, "write", url)


def write_bytes(path: str, data: bytes, *, durable: bool = True) -> None:
    """Write a file so that it appears whole or not at all.

    Args:
        path: A local path or a URL.
        data: Its content.
        durable: False skips the flush to disk: enough to survive a kill, though not a power cut.
    """
    with atomic_write(path, durable=durable) as file:
        file.write(data)


def move(source: str, destination: str) -> None:
    """Rename the file `source` to `destination` within one file system, replacing any file of that name."""
    if not is_url(source):
        retrying(lambda: os.replace(source, destination), "write", destination)
        return
    files, old = filesystem(source)
    retrying(lambda: files.cp_file(old, filesystem(destination)[1]), "write", destination)
    remove(source)


def remove(path: str, *, recursive: bool = False) -> None:
    """Delete the file at `path`, or the folder if `recursive`. It need not exist."""

    def delete() -> None:
        if is_url(path):
            files, inner = filesystem(path)
            names = [inner]
            if recursive:
                names = files.find(inner)
            for name in names:
                files.rm_file(name)
        elif recursive:
            shutil.rmtree(path)
        else:
            os.remove(path)

    with suppress(FileNotFoundError):
        retrying(delete, "delete", path)
