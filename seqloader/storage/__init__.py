"""Local files, members of archives and fsspec URLs behind one set of functions.

A path is a `str`. A file that does not exist raises `FileNotFoundError`, for the caller to explain; every
other failure is retried where that can help, and then becomes a `StorageError`.
"""

from .access import (
    REQUESTS,
    NameTooLongError,
    PathLike,
    RefusedError,
    TooLargeError,
    absolute,
    basename,
    blaming_storage,
    dirname,
    is_url,
    join,
    read_at,
    refuse_credentials,
    user_cache_folder,
)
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
    refuse_remote_archive,
    remove,
    write_bytes,
)
