"""The demo: from a folder of pairs to a picture of what a small U-Net learned from it."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL.PngImagePlugin import PngInfo

from .. import storage
from ..errors import ConfigError, ManifestError, for_terminal, require_count
from ..fields import Image, Layout, Mask, Picture
from ..images import BANDS, decode, read_image_file
from ..layouts import build_manifest
from ..manifest import save_manifest, split_manifest
from ..manifest.files import refuse_existing, refuse_files_of
from ..sources import default_layout
from ..transforms import RandomCrop
from .model import compiled_unet, pixel_weights
from .parts import draw_parts

if TYPE_CHECKING:
    import pandas as pd

# The model trains on a fixed number of small windows, so that it takes the same time on any folder.
_ROWS_PER_EPOCH = 480
_MAX_HELD_OUT_ROWS = 96
_WINDOW = 64
_BATCH_SIZE = 8
_SHOWN_ROWS = 8
_DEFAULT_SIZE = 128
_LARGEST_ZOOM = 4
_SMALLEST_SIZE = 16
_LARGEST_SIZE = 1024
_SEED = 0
_SCORES = ("line_f1", "iou", "dice", "accuracy", "psnr", "ssim", "mae", "rmse")  # The most telling one comes first.
_SIGNATURE = "written by the seqloader demo"  # In its manifest and picture, which a later run may therefore replace.


def run_demo(
    data: storage.PathLike | None = None,
    output: storage.PathLike = "demo_output",
    manifests: storage.PathLike = "data_manifests",
    *,
    epochs: int = 8,
    size: int | None = None,
    patterns: Mapping[str, str] | None = None,
    strict: bool | None = None,
    group: str | list[str] | EllipsisType | None = ...,
    targets: Picture | EllipsisType = ...,
    overwrite: bool = False,
) -> float:
    """Train `small_unet`, and print the held-out scores. Return the first: `line_f1`, `iou`, `psnr` or `mae`.

    Args:
        data: A folder of pairs that `build_manifest` opens. Without it, built-in parts are drawn into `output/parts`.
        output: The folder for `predictions.png`, a picture of input, target, prediction and error, and for
            `predictions/`, which has a file for each held-out pair.
        manifests: The folder for the manifest, `demo.pkl` or `demo_FOLDER.pkl`.
        epochs: How many epochs to train for.
        size: The height and width that inputs are read at, a multiple of 4 from 16 to 1024. By default it is 128, and
            64 for masks and depth, which are learned from whole pictures.
        patterns: As in `build_manifest`.
        strict: As in `build_manifest`.
        group: As in `split_manifest`. A published `Split` needs none.
        targets: One field, as in `DataSequence`.
        overwrite: Whether files may be replaced that no earlier demo wrote.
    """
    epochs = require_count("epochs", epochs)
    if size is not None and (require_count("size", size, _SMALLEST_SIZE) % 4 != 0 or size > _LARGEST_SIZE):
        raise ConfigError(f"size must be a multiple of 4 up to {_LARGEST_SIZE}, such as 128, but is {size}.")
    output, manifests = storage.absolute(output), storage.absolute(manifests)

    name = "demo"
    if data is not None:  # Not the name that the user's own manifest is likely to have.
        name = f"demo_{storage.basename(storage.absolute(data))}"
    manifest = storage.join(manifests, f"{name}.pkl")
    picture, folder = storage.join(output, "predictions.png"), storage.join(output, "predictions")
    if not overwrite:
        _refuse_files_of_others(manifest, picture, folder)

    if data is None:
        data = draw_parts(storage.join(output, "parts"), size=size or _DEFAULT_SIZE)
        _say(f"Drew the built-in parts into {data}")
    df = build_manifest(data, patterns, strict=strict)
    if patterns is None and "Wireframe" not in df:
        flags = [word for item in df.attrs["patterns"].items() for word in ("--pattern", "=".join(item))]
        _say(f"Read {data} with {shlex.join(flags)}")
    layout = default_layout(df, targets=targets)
    if layout.part("target") is None:
        raise ManifestError(f"The demo needs pairs, but {data} holds single pictures. Name a folder that has targets.")
    refuse_files_of(df, [picture, *_files_below(folder)])
    train, held_out = _split(df, group)
    df.attrs["origin"] = _SIGNATURE
    save_manifest(df, manifest)
    _say(f"Wrote a manifest of {len(df):,} pairs to {manifest}")
    return _train_and_show(train, held_out, layout, epochs, size, picture, folder)


def _refuse_files_of_others(manifest: str, picture: str, folder: str) -> None:
    def is_signed(path: str) -> bool:
        return storage.is_file(path) and _SIGNATURE.encode() in storage.read_bytes(path, storage.info(path).size)

    paths = []
    if not is_signed(manifest):
        paths.append(manifest)
    if not is_signed(picture):  # It is saved first, and so stands for the predictions too.
        paths += [picture, *_files_below(folder)]
    refuse_existing(paths)


def _files_below(folder: str) -> list[str]:
    if not storage.is_folder(folder):
        return []
    return [storage.join(folder, name) for name in storage.list_files(folder, recursive=True)]


def _split(df: pd.DataFrame, group: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    if len(df) < 2:
        raise ManifestError("The demo needs a pair to train on and a pair to hold out, but found one. Add more.")
    if "Split" in df and df["Split"].nunique() > 1:
        names = df["Split"].value_counts().index.tolist()
        training = "train" if "train" in names else names[0]
        names.remove(training)
        other = "val" if "val" in names else names[0]
        train, held_out = df[df["Split"] == training], df[df["Split"] == other]
        _say(f"The published split has {len(train):,} pairs in {training!r}, and {len(held_out):,} in {other!r}")
    else:
        if group is ... and {"Class", "Angle", "Name"} <= set(df) and len(df.drop_duplicates(["Class", "Name"])) == 1:
            _say("There is only one part, so some of its views are held out, not whole parts")
            group = None
        train, held_out = split_manifest(df, (0.8, 0.2), group=group, seed=_SEED)
        _say(f"Split into {len(train):,} pairs to train on and {len(held_out):,} held out")
    if len(train) > _ROWS_PER_EPOCH or len(held_out) > _MAX_HELD_OUT_ROWS:
        train, held_out = _at_most(train, _ROWS_PER_EPOCH), _at_most(held_out, _MAX_HELD_OUT_ROWS)
        _say(f"To stay short, the demo uses a random {len(train)} and {len(held_out)} of them")
    return train, held_out


def _at_most(df: pd.DataFrame, rows: int) -> pd.DataFrame:
    return df.sample(min(rows, len(df)), random_state=_SEED).sort_index()


def _full_epoch(df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
    """A sampler that repeats the rows until the epoch is full. Each repeat gets another window."""
    return np.resize(rng.permutation(len(df)), _ROWS_PER_EPOCH)


def _zoom(df: pd.DataFrame, layout: Layout) -> int:
    """How many times as large as its input the first target is."""
    paths = [df[layout.part(role).column].iloc[0] for role in ("input", "target")]
    small, large = (max(decode(read_image_file(path)).stored_size) for path in paths)
    return min(max(round(large / small), 1), _LARGEST_ZOOM)


def _train_and_show(
    train_df: pd.DataFrame,
    held_out_df: pd.DataFrame,
    layout: Layout,
    epochs: int,
    size: int | None,
    picture: str,
    folder: str,
) -> float:
    import keras

    from ..keras.sequence import DataSequence

    target, zoom, crop = layout.part("target"), 1, None
    draws_lines, is_depth = target.column == "Wireframe", getattr(target, "color_mode", None) == BANDS
    if isinstance(target, Mask) or is_depth:  # What a pixel is, or how far, shows only in its wider surroundings.
        size = size or _WINDOW
        with DataSequence(train_df, _BATCH_SIZE, "val", size=size, targets=target) as plain:
            weigh = pixel_weights(target, np.concatenate([batch[1] for batch in plain]))
    else:
        size = size or _DEFAULT_SIZE
        crop, weigh = RandomCrop((min(size, _WINDOW),) * 2), None
        if draws_lines:
            target = Image("Wireframe", "grayscale", resize="lines")
        elif (zoom := _zoom(train_df, layout)) > 1:
            target = Image(target.column, target.color_mode, size=zoom * size)

    def sequence(df: pd.DataFrame, mode: str, **settings: Any) -> DataSequence:
        return DataSequence(df, _BATCH_SIZE, mode, size=size, targets=target, cache="memory", seed=_SEED, **settings)

    train = sequence(train_df, "train", sampler=_full_epoch, transform=crop, batch_transform=weigh)
    held_out = sequence(held_out_df, "val", batch_transform=weigh)
    spread = np.linspace(0, len(held_out_df) - 1, min(_SHOWN_ROWS, len(held_out_df))).round().astype(int)
    with train, held_out:
        # Reading ahead of fit fills the caches, and reports a bad file in one line, not in Keras's traceback.
        wanted, seen = (np.concatenate([batch[1] for batch in batches]) for batches in (held_out, train))

        keras.utils.set_random_seed(_SEED)
        model = compiled_unet(target, [seen, wanted], zoom, epochs * len(train))
        model.fit(train, validation_data=held_out, epochs=epochs, verbose=2)
        scores = held_out.scores(model, ["mae", "psnr", "ssim", "line_f1"] if draws_lines else None)
        means = scores[[name for name in _SCORES if name in scores]].mean()
        listing = ", ".join(f"{name} {mean:.3f}" for name, mean in means.items())
        _say(f"Mean scores of {len(scores)} held-out pairs: {listing}")
        notes = PngInfo()
        notes.add_text("Comment", _SIGNATURE)
        with storage.atomic_write(picture) as file:
            held_out.show(rows=scores.iloc[spread], model=model).save(file, "PNG", optimize=True, pnginfo=notes)
        _say(f"Saved input, target, prediction and error to {picture}")
        literal_folder = folder.replace("{", "{{").replace("}", "}}")
        names = [f"{{{name}}}" for name in held_out_df.columns.drop(list(held_out_df.attrs["patterns"]))]
        pattern = storage.join(literal_folder, *names) + (".tif" if is_depth else ".png")
        saved = held_out.save_predictions(model, pattern, overwrite=True)
    _say(f"Saved the {len(saved)} held-out predictions in {folder}")
    return float(means.iloc[0])


def _say(message: str) -> None:
    print(for_terminal(message), flush=True)
