"""Local files, members of archives and fsspec URLs behind one set of functions.

A path is a `str`. A file that does not exist raises `FileNotFoundError`, for the caller to explain; every
other failure is retried where that can help, and then becomes a `StorageError`.
"""

from .archives import LastArchive
from .files import (
    FileInfo,
    RangeReader,
    atomic_write,
    glob,
    in_archive,
    info,
    is_archive,
    is_file,
    is_folder,
    is_packed_folder,
    list_files,
    list_names,
    move,
    read_bytes,
    read_range,
    remove,
    write_bytes,
)
from .paths import REQUESTS, PathLike, absolute, basename, dirname, is_url, join, refuse_credentials, user_cache_folder
from .remote import refuse_remote_archive
from .retry import NameTooLongError, RefusedError, TooLargeError, blaming_storage, read_at
