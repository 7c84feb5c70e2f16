"""The demo: from a folder of pairs to a picture of what a small U-Net learned from it."""

from __future__ import annotations

from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL.PngImagePlugin import PngInfo

from .. import storage
from ..errors import ConfigError, ManifestError, require_count, without_credentials
from ..fields import Image
from ..layouts import build_manifest
from ..manifest import save_manifest, split_manifest
from ..manifest.overwriting import refuse_existing, refuse_files_of
from ..transforms import RandomCrop
from .parts import draw_parts

if TYPE_CHECKING:
    import keras
    import pandas as pd

# The model trains on a fixed number of small windows, so that it takes the same time on any folder.
_ROWS_PER_EPOCH = 480
_MAX_HELD_OUT_ROWS = 96
_WINDOW = 64
_BATCH_SIZE = 8
_SHOWN_ROWS = 8
_LEARNING_RATE = 5e-3
_SMALLEST_SIZE = 16
_LARGEST_SIZE = 1024
_SEED = 0
_SIGNATURE = "written by the seqloader demo"  # In its manifest and picture, which a later run may therefore replace.


def run_demo(
    data: storage.PathLike | None = None,
    output: storage.PathLike = "demo_output",
    manifests: storage.PathLike = "data_manifests",
    *,
    epochs: int = 8,
    size: int = 128,
    strict: bool | None = None,
    group: str | list[str] | EllipsisType | None = ...,
    overwrite: bool = False,
) -> float:
    """Train `small_unet` to draw wireframes, print the progress, and return the line F1 on held-out parts.

    Args:
        data: A folder of pairs in the default layout of `build_manifest`. Without it, built-in parts are drawn into
            `output/parts`.
        output: The folder for `predictions.png`, a picture of render, target and prediction, and for `predictions/`,
            which has a file for each held-out pair.
        manifests: The folder for the manifest, `demo.pkl` or `demo_FOLDER.pkl`.
        epochs: How many epochs to train for.
        size: The height and width that pictures are read at, a multiple of 4 from 16 to 1024.
        strict: As in `build_manifest`.
        group: As in `split_manifest`.
        overwrite: Whether files may be replaced that no earlier demo wrote.
    """
    epochs = require_count("epochs", epochs)
    size = require_count("size", size, _SMALLEST_SIZE)
    if size % 4 != 0 or size > _LARGEST_SIZE:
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
        data = draw_parts(storage.join(output, "parts"), size=size)
        _say(f"Drew the built-in parts into {data}")
    df = build_manifest(data, strict=strict)
    refuse_files_of(df, [picture, *_files_below(folder)])
    train, held_out = _split(df, group)
    df.attrs["origin"] = _SIGNATURE
    save_manifest(df, manifest)
    _say(f"Wrote a manifest of {len(df):,} pairs to {manifest}")
    return _train_and_show(train, held_out, epochs, size, picture, folder)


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
    if group is ... and len(df.drop_duplicates(["Class", "Name"])) == 1:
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


def _train_and_show(
    train_df: pd.DataFrame, held_out_df: pd.DataFrame, epochs: int, size: int, picture: str, folder: str
) -> float:
    import keras

    from ..keras.sequence import DataSequence

    def sequence(df: pd.DataFrame, mode: str, **settings: Any) -> DataSequence:
        wireframe = Image("Wireframe", "grayscale", resize="lines")
        return DataSequence(df, _BATCH_SIZE, mode, size=size, targets=wireframe, cache="memory", seed=_SEED, **settings)

    window = min(size, _WINDOW)
    train = sequence(train_df, "train", sampler=_full_epoch, transform=RandomCrop((window, window)))
    held_out = sequence(held_out_df, "val")
    spread = np.linspace(0, len(held_out_df) - 1, min(_SHOWN_ROWS, len(held_out_df))).round().astype(int)
    shown = sequence(held_out_df.iloc[spread], "val")
    with train, held_out, shown:
        # Reading ahead of fit fills the caches, and reports a bad file in one line, not in Keras's traceback.
        targets = np.concatenate([wireframes for _, wireframes in held_out])
        for _ in train:
            pass

        keras.utils.set_random_seed(_SEED)
        model = small_unet()
        schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, epochs * len(train))
        model.compile(keras.optimizers.Adam(schedule), "binary_crossentropy")
        model.fit(train, validation_data=held_out, epochs=epochs, verbose=2)

        score = line_f1(targets, model.predict(held_out, verbose=0))
        _say(f"Line F1 on {len(targets)} held-out pairs: {score:.3f} (1 is perfect, a blank page scores 0)")
        notes = PngInfo()
        notes.add_text("Comment", _SIGNATURE)
        with storage.atomic_write(picture) as file:
            shown.show(model=model, count=_SHOWN_ROWS).save(file, "PNG", optimize=True, pnginfo=notes)
        _say(f"Saved render, target and prediction to {picture}")
        literal_folder = folder.replace("{", "{{").replace("}", "}}")
        pattern = storage.join(literal_folder, "{Class}", "{Angle}", "{Name}.png")
        saved = held_out.save_predictions(model, pattern, overwrite=True)
    _say(f"Saved the {len(saved)} held-out predictions, each at its render's size, in {folder}")
    return score


def _say(message: str) -> None:
    print(without_credentials(message), flush=True)


def small_unet(filters: int = 12) -> keras.Model:
    """Return an uncompiled U-Net from RGB in [0, 1] to one channel in [0, 1], of the same height and width.

    It takes pictures of any size whose sides are multiples of 4.

    Args:
        filters: The channels of the first level. The deeper ones have up to twice as many.
    """
    import keras
    from keras import layers

    def convolve(features: Any, *widths: int) -> Any:
        for width in widths:
            features = layers.Conv2D(width, 3, padding="same", activation="relu")(features)
        return features

    def join(smaller: Any, skip: Any) -> Any:
        return layers.Concatenate()([layers.UpSampling2D()(smaller), skip])

    filters = require_count("filters", filters)
    render = keras.Input((None, None, 3), name="render")
    # Lines lie where the shade changes. Starting from local contrast saves the steps it takes to learn that.
    contrast = layers.Subtract()([render, layers.AveragePooling2D(3, strides=1, padding="same")(render)])
    contrast = layers.Activation("tanh")(layers.Rescaling(30)(contrast))
    fine = convolve(layers.Concatenate()([layers.Rescaling(2, -1)(render), contrast]), filters, filters)
    middle = convolve(layers.MaxPooling2D()(fine), 2 * filters)
    coarse = convolve(layers.MaxPooling2D()(middle), 2 * filters, 2 * filters)
    middle = convolve(join(coarse, middle), filters)
    fine = convolve(join(middle, fine), filters)
    wireframe = layers.Conv2D(1, 1, activation="sigmoid", name="wireframe")(fine)
    return keras.Model(render, wireframe, name="small_unet")


def line_f1(targets: np.ndarray, predictions: np.ndarray) -> float:
    """The F1 score of the pixels that lie on a line: 1 for a perfect match, 0 for a blank page.

    A pixel is on a line if it is nearer to the targets' strongest ink than to their paper, so lines may be
    dark on light or light on dark, and faint.
    """
    paper = np.median(targets)
    ink = max(targets.min(), targets.max(), key=lambda shade: abs(shade - paper))
    wanted, drawn = (np.abs(pages - ink) < np.abs(pages - paper) for pages in (targets, predictions))
    return float(2 * (wanted & drawn).sum() / max(wanted.sum() + drawn.sum(), 1))
