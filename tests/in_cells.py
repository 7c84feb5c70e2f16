"""A sequence that is given paths, and reads the same pictures from cells."""

import io
import zlib
from pathlib import Path

import pandas as pd
from PIL import Image

import seqloader as sl
from seqloader.manifest import path_columns


def as_cell(path):
    """Bytes, a dict or a Pillow image, by the file's name."""
    data = Path(path).read_bytes()
    return [data, {"bytes": data, "path": None}, Image.open(io.BytesIO(data))][zlib.crc32(Path(path).name.encode()) % 3]


def in_cells(df):
    return df.assign(**{name: pd.Series(map(as_cell, df[name]), df.index, object) for name in path_columns(df)})


class InCells(sl.DataSequence):
    def __init__(self, df, *arguments, **keywords):
        super().__init__(in_cells(df), *arguments, **keywords)

    def update(self, df):
        super().update(in_cells(df))
