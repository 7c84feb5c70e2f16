"""The picture of a batch as a file, without Keras."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import pandas as pd
from PIL import Image

from .. import storage
from ..errors import ConfigError
from ..fields import Layout, Picture
from ..loader import Loader, parse_options
from ..loader.cursor import Read
from ..sources import ManifestSource
from .picture import draw_batch

_LONGEST_SIDES = {"WEBP": 16_383, "JPEG": 65_500}


def save_batch(
    df: pd.DataFrame, fields: Sequence[Picture], size: Any, path: str, count: int, overlay: bool, seed: int
) -> None:
    """The first field is the input, and the others are targets."""
    file_format = Image.registered_extensions().get(os.path.splitext(path)[1].lower())
    if file_format not in ("PNG", "JPEG", "WEBP"):
        raise ConfigError(f"{path} is not the name of a picture. End it in .png, .jpg or .webp.")
    layout = Layout.first_as_input(fields)
    loader = Loader(ManifestSource(df, fields, size, "stretch"), layout, parse_options(count, "train", seed=seed))
    batch = loader.load(Read(loader.epoch, 0, upcoming=()))
    picture = draw_batch(loader, 0, batch.result, None, overlay, count)
    if max(picture.size) > _LONGEST_SIDES.get(file_format, math.inf):
        raise ConfigError(f"{count} samples are too wide for {file_format}. Show fewer, or end {path} in .png.")
    with storage.atomic_write(storage.absolute(path)) as file:
        picture.save(file, file_format)
