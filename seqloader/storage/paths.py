"""Paths and URLs as text."""

import os
import re
from urllib.parse import unquote

from ..errors import ConfigError, without_credentials

PathLike = str | os.PathLike[str]

REQUESTS = 32  # How many requests to a server are in flight at once, unless the user says otherwise.

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(path: str) -> bool:
    """Whether `path` starts with a scheme, such as `s3://`."""
    return "://" in path and _URL.match(path) is not None


def absolute(path: PathLike) -> str:
    """`path` as an absolute local path, or as a URL without a closing slash."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"Expected a path or a URL, but got a {type(path).__name__}.")
    text = os.fspath(path)
    if text.startswith("file://"):
        text = _path_of_file_uri(text)
    if re.match(r"\w+::.*://", text):
        raise ConfigError(f"{text} is a chain of URLs. Pass the last one alone, and cache= to keep a local copy.")
    if is_url(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text))


def _path_of_file_uri(uri: str) -> str:
    path = unquote(re.sub(r"^file://(localhost(?=/))?", "", uri), errors="surrogateescape")
    if os.name != "nt" or re.match(r"[A-Za-z]:", path):
        return path
    if path.startswith("/"):  # before a drive
        return path[1:]
    return f"//{path}"  # a server's share


def join(folder: str, *names: str) -> str:
    if is_url(folder):
        return "/".join([folder.rstrip("/"), *names])
    return os.path.join(folder, *names)


def dirname(path: str) -> str:
    if is_url(path):
        return path.rpartition("/")[0]
    return os.path.dirname(path)


def basename(path: str) -> str:
    if is_url(path):
        return path.rpartition("/")[2]
    return os.path.basename(path)


def refuse_credentials(path: str) -> None:
    """Stop a URL with a login or a signed query from being written into a manifest or a shard."""
    if "://" in path and without_credentials(path) != path:
        raise ConfigError(
            f"{path} holds a login or a query, which would be stored with the data. Remove it from the URL, "
            "and give credentials through the environment or fsspec's configuration."
        )


def user_cache_folder() -> str:
    """Where to keep what can be made again, such as the index of a read-only shard."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("SEQLOADER_CACHE_DIR") or os.path.join(home, "seqloader")
