"""Saving predictions, each under the name that a pattern gives its row."""

import os
import string
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import pandas as pd

from .. import storage
from ..concurrency import map_in_order
from ..errors import ConfigError, listed
from ..manifest import SLASH, as_text, with_layout_columns
from ..manifest.files import file_identity, refuse_existing, refuse_files_of, suffix_of
from .coding import FORMATS, Encoder
from .model import Output
from .predict import Prediction, Predictions

_EXAMPLE = 'as in "out/{Class}/{Angle}/{Name}.png"'
_LARGE_BYTES = 16 << 20
_MAX_LARGE_AT_ONCE = 2  # Each is copied a few times on its way to a file, so their number must not follow the cores.


def save_predictions(predictions: Predictions, pattern: storage.PathLike, overwrite: bool) -> pd.DataFrame:
    """This rank's rows of the manifest, with the saved files in the column `Prediction`."""
    df, inputs = predictions.loader.df, predictions.inputs
    paths = _file_names(df, pattern, inputs.plan.order.tolist())
    own_paths = [paths[row] for row in inputs.plan.rows]
    if not overwrite:
        refuse_existing(own_paths)  # The other ranks may be writing theirs.
    inputs.refuse_changed_targets()
    encoder = Encoder(predictions.loader.source, inputs.picture)
    room_for_large = threading.Semaphore(_MAX_LARGE_AT_ONCE)

    def as_room_allows(results: Iterable[Prediction]) -> Iterator[tuple[Output, str]]:
        for row, outputs in results:
            picture = _only_picture(outputs)
            if picture.values.nbytes > _LARGE_BYTES:
                room_for_large.acquire()
            yield picture, paths[row]

    def save(task: tuple[Output, str]) -> None:
        picture, path = task
        try:
            storage.write_bytes(path, encoder.encoded(picture, path), durable=False)
        finally:
            if picture.values.nbytes > _LARGE_BYTES:
                room_for_large.release()

    with closing(predictions.run()) as results:
        list(map_in_order(save, as_room_allows(results)))
    return df.iloc[inputs.plan.rows].assign(Prediction=own_paths)


def _only_picture(outputs: list[Output]) -> Output:
    pictures = [output for output in outputs if output.is_picture and output.values.ndim == 3]
    if len(pictures) != 1:
        raise ConfigError(
            f"A file holds one picture, but the model gives the shapes {[each.values.shape for each in outputs]}. "
            "Pass a function that returns one, under its key if the targets are a dict, or use predictions()."
        )
    return pictures[0]


def _file_names(df: pd.DataFrame, pattern: storage.PathLike, rows: list[int]) -> list[str]:
    """An absolute path or a URL for every row. Those of `rows` are checked before anything is written."""
    if not as_text(pattern):
        raise ConfigError(f"pattern takes a path with placeholders, {_EXAMPLE}, but got {pattern!r:.80}.")
    pattern = os.fspath(pattern)
    storage.refuse_credentials(pattern)
    paths = _filled(pattern, with_layout_columns(df))
    row_of: dict[str, int] = {}
    for row in rows:
        path = paths[row]
        if suffix_of(path) not in FORMATS:
            raise ConfigError(f"Predictions cannot be saved as {path}. End the pattern in one of {listed(FORMATS)}.")
        first = row_of.setdefault(file_identity(path), row)
        if first != row:
            raise ConfigError(
                f"Rows {first} and {row} would both be saved as {path} (letter case aside). Add a placeholder that "
                f"tells them apart, from the columns {listed(df.columns)}."
            )
    refuse_files_of(df, paths)
    return paths


def _filled(pattern: str, df: pd.DataFrame) -> list[str]:
    try:
        pieces = list(string.Formatter().parse(pattern))
    except ValueError as error:
        raise ConfigError(f"The pattern {pattern!r} is malformed: {error}. Write it {_EXAMPLE}.") from None
    columns = {str(column): column for column in df.columns}
    paths = [""] * len(df)
    for text, name, spec, _ in pieces:
        cells = [""] * len(df)
        if name is not None:
            if name not in columns:
                raise ConfigError(f"The pattern has {{{name}}}, which is no column. Use some of {listed(columns, 40)}.")
            cells = [_cell_text(cell, spec or "", row, name) for row, cell in enumerate(df[columns[name]].tolist())]
        paths = [path + text + cell for path, cell in zip(paths, cells, strict=True)]
    steps_up = SLASH.split(pattern).count("..")
    for row, path in enumerate(paths):
        if SLASH.split(path).count("..") > steps_up:  # Dots of the pattern and of cells may have met.
            raise ConfigError(f"Row {row}: {path} leads out of the folder. Change the pattern or the row's cells.")
    return [storage.absolute(path) for path in paths]


def _cell_text(cell: Any, spec: str, row: int, column: str) -> str:
    where = f"Row {row}, column {column!r}"
    if isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    if isinstance(cell, bytes) or not pd.api.types.is_scalar(cell) or pd.isna(cell) or cell == "" or "\0" in str(cell):
        raise ConfigError(f"{where}: {cell!r:.40} cannot be part of a file name. Correct it, or use another column.")
    try:
        text = format(cell, spec)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{where}: {cell!r} does not fit the format {spec!r}: {error}. Change the pattern.") from None
    folders = SLASH.split(text)
    if ".." in folders or folders[0] in ("", "~") or storage.is_url(text):
        raise ConfigError(f"{where}: {text!r} leads out of the folder. Correct it, or use another column.")
    return text
