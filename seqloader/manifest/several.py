"""One manifest that is stored as several Parquet files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from urllib.parse import unquote

import pandas as pd

from .. import storage
from ..errors import ManifestError, listed
from .columns import column_like
from .formats import check_shape
from .locate import WEB_SCHEMES, split_in
from .names import SLASH, natural_key

_NUMBERED = re.compile(r"(.*)-[0-9]+-of-([0-9]+)\b")
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")


def files_of(path: storage.PathLike) -> list[str]:
    """The Parquet files below a folder, or the files that fit a pattern."""
    source, files = storage.absolute(path), []
    if source.startswith(WEB_SCHEMES):  # A web server need not show folders, and `?` starts a query there.
        return []
    if storage.is_folder(source):
        names = [name for name in storage.list_files(source, recursive=True) if not re.search(r"(^|/)[._]", name)]
        files = [storage.join(source, name) for name in names if name.lower().endswith(".parquet")]
        _refuse_absent_files(source, files)
    elif storage.is_url(os.fspath(path)):
        files = storage.glob(source)
    else:  # as it was written, since the working directory may have brackets in its name
        files = list(map(storage.absolute, storage.glob(os.path.expanduser(path))))
    return sorted(files, key=natural_key)


def _refuse_absent_files(folder: str, files: list[str]) -> None:
    counts = Counter(found.groups() for file in files if (found := _NUMBERED.match(file)))
    for (stem, total), count in counts.items():
        if count < int(total):
            raise ManifestError(
                f"{folder} has {count} of the {int(total)} files of {storage.basename(stem)}. Fetch the others, or "
                f"pass {stem + '-*.parquet'!r} to load those that are there."
            )


def joined(files: list[str], load: Callable[[str], pd.DataFrame]) -> pd.DataFrame:
    """The files' rows, with columns for what only their paths say: the split, and folders such as `year=2020`."""
    slashed = ["/".join(SLASH.split(file)) for file in files]
    start = os.path.commonprefix(slashed).rfind("/") + 1  # noqa: RUF071 - cut at a slash
    names = [file[start:] for file in slashed]
    splits = [split_in(name) or None for name in names]
    dfs: list[pd.DataFrame] = []
    for file, name, split in zip(files, names, splits, strict=True):
        df = load(file)
        df = df.assign(**{key: unquote(value) for key, value in _PARTITION.findall(name) if key not in df})
        if len(set(splits)) > 1 and column_like(df, "Split") is None:
            df["Split"] = split
        if dfs and set(df) != set(dfs[0]):
            raise ManifestError(
                f"{file} has the columns {listed(df.columns)}, but {files[0]} has {listed(dfs[0].columns)}. "
                "Pass a pattern that fits only the files of one table."
            )
        dfs.append(df)
        check_shape(sum(map(len, dfs)), df.shape[1])
    return pd.concat(dfs, ignore_index=True)
