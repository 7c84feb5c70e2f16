"""A sequence's settings as strict JSON, and the way back from it to a loader or a `Predictor`.

Beside plain values and lists, a config holds `{"class": name, "arguments": {...}, "learned": {...}}` for a built-in
object, `{"custom": name}` for a user's own, `{"pairs": [...]}` for a dict, `{"float": "nan"}` and
`{"bytes": hexadecimal}`.
"""

import inspect
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from . import samplers, storage, transforms
from .errors import ConfigError, listed, require_choice
from .fields import ALL_VIEWS, ColumnField, Field, Image, Label, Layout, Mask, Noise, Picture, Points, Values, flatten
from .images.settings import is_native, parse_size
from .loader import Loader, Patches, Views, parse_settings
from .loader.settings import MODES, default_sampler
from .predictions import Predictions
from .predictions.coding import stored_form
from .sources import cached, default_layout, open_source, surveyed
from .sources.defaults import Data
from .sources.manifest import cell_label
from .text import function_name
from .transforms.geometry import Crop

Config = Mapping[str, Any] | storage.PathLike

_VERSION = 1
_MAX_BYTES = 64 << 20
_SAVE_IT = 'Save one with Path("data.json").write_text(json.dumps(seq.get_config())).'
_AS_SET = ("batch_size", "seed", "drop_remainder", "on_error", "max_bad_rows", "patches", "views", "batch_transform")
_PARTS = ("inputs", "targets", "weights")
_KEYWORDS = (*_AS_SET, *_PARTS, "size", "fit", "pad_to_multiple", "sampler", "transform", "shard")
_RANDOM = (
    transforms.ColorJitter,
    transforms.RandomAffine,
    transforms.RandomBlur,
    transforms.RandomCrop,
    transforms.RandomFlip,
    transforms.RandomNoise,
    transforms.RandomResizedCrop,
    transforms.RandomRotate90,
)
# Reading a config makes objects of these classes, and of no other.
_CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Image, Label, Mask, Noise, Points, Values, Patches, Views),
        *(samplers.Balanced, samplers.ClassRuns, samplers.Episodes),
        *(samplers.InOrder, samplers.Shuffle, samplers.Weighted),
        *(transforms.CenterCrop, transforms.Maybe, *_RANDOM),
    )
}


def open_loader(
    data: Data,
    *,
    inputs: Any,
    targets: Any,
    weights: Any,
    size: Any,
    fit: str | None,
    cache: storage.PathLike | None = None,
    cache_limit: int | None = None,
    cache_codec: str | None = None,
    reads_targets: bool = True,
    **keywords: Any,
) -> Loader:
    """The loader for the keywords of `DataSequence`."""
    settings = parse_settings(native=is_native(size), **keywords)
    if is_native(size) and fit is not None:
        raise ConfigError(f'size="native" resizes nothing, so fit={fit!r} has no meaning. Drop one of the two.')
    layout = default_layout(data, inputs, targets, weights, settings.mode)
    if not reads_targets and layout.part("target") is not None:
        layout = layout.with_absent_targets()
    source, layout = surveyed(open_source(data, list(layout.fields.values()), size, fit), layout)
    return Loader(cached(source, cache, cache_limit, cache_codec), layout, settings)


# Writing


def config_of(loader: Loader, subclass: str | None) -> dict[str, Any]:
    """`subclass` names the sequence's class, if that changes the inputs."""
    settings, layout, writer = loader.settings, loader.layout, _Writer(loader)
    fit = next((pixels.fit for pixels in loader.source.settings.values()), None)
    keywords = {
        "inputs": layout.part("input"),
        "targets": layout.part("target") or layout.absent_targets,
        "weights": layout.part("weight"),
        "size": "native" if settings.pad_to_multiple else writer.size,
        "fit": None if settings.pad_to_multiple else fit,
        "pad_to_multiple": settings.pad_to_multiple or 1,
        "sampler": None if settings.sampler == default_sampler(settings.mode) else settings.sampler,
        "transform": settings.transforms,
        "shard": (settings.rank, settings.world_size),
        **{name: getattr(settings, name) for name in _AS_SET},
    }
    values = {name: writer.as_json(value) for name, value in keywords.items()}
    return {"version": _VERSION, "mode": settings.mode, "subclass": subclass, **values}


class _Writer:
    def __init__(self, loader: Loader) -> None:
        self._loader, self._pixels = loader, loader.source.settings
        self._custom: dict[str, Any] = {}
        pictures = [field for field in loader.layout.fields.values() if isinstance(field, Picture)]
        self.size = next((self._pixels[field.name].size for field in pictures if not field.size), None)

    def as_json(self, value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, tuple | list):
            return [self.as_json(item) for item in value]
        if isinstance(value, Mapping):  # JSON has only text as keys, and need not keep their order.
            return {"pairs": self.as_json(list(value.items()))}
        if type(value) in _CLASSES.values():
            return self._built_in(value)
        if callable(value) or isinstance(value, Field):
            return {"custom": self._name(value)}
        raise ConfigError(f"A config cannot hold {value!r:.80}. Use text or a number in its place.")

    def _built_in(self, value: Any) -> dict[str, Any]:
        learned = self._learned(value) if isinstance(value, Field) else {}
        names = [name for name in inspect.signature(type(value)).parameters if name not in learned]
        arguments = {name: self.as_json(item) for name in names if (item := getattr(value, name)) is not ...}
        entry = {"class": type(value).__name__, "arguments": arguments}
        if learned:
            entry["learned"] = {name: self.as_json(item) for name, item in learned.items()}
        return entry

    def _learned(self, field: Field) -> dict[str, Any]:
        """It stays apart from the arguments, so that a saved state still knows the field."""
        learned = {name: getattr(field, name) for name in field.learned}
        table: Any = self._loader.tables.get(field.name)
        if isinstance(field, Picture):
            pixels = self._pixels.get(field.name) or field.pixel_settings(self.size, "stretch")
            learned.update(coding=pixels.coding, palette=pixels.palette, stored_dtype=field.stored_dtype)
            if self._loader.layout.roles.get(field.name) == "target":  # Predictions are saved with as many bits.
                learned["stored_dtype"] = stored_form(field, self._loader.source)[0]
            if not field.size and pixels.size != self.size:  # Shards may hold each column at a size of its own.
                learned["size"] = pixels.size
        elif table and isinstance(field, Label) and field.classes is None:
            learned["classes"] = table.classes or table.one_hot_width
        elif table and isinstance(field, Values) and field.dtype is None:
            learned["dtype"] = table.values.dtype.name
        elif table and isinstance(field, Points) and field.max_count is None:
            learned["max_count"] = table.values.shape[1] or None
        return learned

    def _name(self, custom: Any) -> str:
        """Namesakes, such as two lambdas, are numbered, so that one cannot come back in place of both."""
        name, number = function_name(custom), 1
        while self._custom.setdefault(name, custom) != custom:
            number += 1
            name = f"{function_name(custom)}_{number}"
        return name


# Reading


class _StandIn:
    """In place of a user's object that was not passed. A setting that is dropped or replaced does not need it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *arguments: Any) -> None:
        raise NotImplementedError


def keywords_of(
    config: Config,
    mode: str | None,
    custom_objects: Mapping[str, Any] | None,
    changes: Mapping[str, Any],
    by_subclass: bool = False,
) -> dict[str, Any]:
    """The keywords of `DataSequence` that a config means in this mode, after these changes."""
    config = _checked(config)
    mode = config["mode"] if mode is None else mode
    require_choice("mode", mode, MODES)
    if config["subclass"] and not by_subclass and not changes.keys() & {"transform", "batch_transform"}:
        raise ConfigError(
            f"The config is from {config['subclass']!s:.80}, which overrides how inputs are made. Call from_config on "
            "that class, or pass batch_transform= with what it does to them, or None."
        )
    leaves_training = config["mode"] == "train" and mode != "train"
    unused = {*changes, "sampler", "transform", "batch_transform"} if leaves_training else changes
    keywords = {}
    for name in _KEYWORDS:
        missing: list[str] = []
        try:
            keywords[name] = _from_json(config[name], custom_objects or {}, missing)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            cause = str(error).rstrip(".")
            raise ConfigError(f"The config's {name!r} is malformed: {cause:.200}. {_SAVE_IT}") from None
        if missing and name not in unused:
            own = missing[0]
            raise ConfigError(f"The config needs your own {own}. In Python, pass custom_objects={{{own!r}: ...}}.")
    if leaves_training:
        _leave_training(keywords, changes)
    if is_native(changes.get("size")):
        keywords["fit"] = None
    elif "size" in changes:
        keywords["pad_to_multiple"] = 1
    return {**keywords, **changes, "mode": mode}


def _checked(config: Config) -> Mapping[str, Any]:
    if isinstance(config, str) and config.lstrip().startswith("{"):
        raise ConfigError("config takes a dict or the path of a file, but got JSON text. Parse it with json.loads.")
    if isinstance(config, str | os.PathLike):
        path = storage.absolute(config)
        try:
            config = json.loads(storage.read_bytes(path, _MAX_BYTES))
        except (FileNotFoundError, IsADirectoryError, storage.TooLargeError, ValueError, RecursionError) as error:
            raise ConfigError(f"The config {path} is no JSON file: {error!s:.200}. {_SAVE_IT}") from None
    if not isinstance(config, Mapping) or type(config.get("version")) is not int or config["version"] < 1:
        raise ConfigError(f"This is no config of a sequence, as it has no format version: {config!r:.60}. {_SAVE_IT}")
    if config["version"] > _VERSION:
        raise ConfigError(f"The config's format {config['version']} is newer than {_VERSION}. Upgrade seqloader.")
    if odd := config.keys() ^ {"version", "mode", "subclass", *_KEYWORDS}:
        raise ConfigError(f"The config lacks, or should not have, {listed(sorted(odd, key=str))}. {_SAVE_IT}")
    require_choice("The config's mode", config["mode"], MODES)
    return config


def _from_json(value: Any, custom: Mapping[str, Any], missing: list[str]) -> Any:
    """The names that `custom` lacks are added to `missing`."""
    match value:
        case None | str() | int() | float():
            return value
        case [*items]:
            return tuple(_from_json(item, custom, missing) for item in items)
        case {"float": str(text)}:
            return float(text)
        case {"bytes": str(text)}:
            return bytes.fromhex(text)
        case {"pairs": pairs}:
            return dict(_from_json(pairs, custom, missing))
        case {"custom": str(name)}:
            if name not in custom:
                missing.append(name)
            return custom.get(name, _StandIn(name))
        case {"class": str(name), "arguments": dict(given)} if name in _CLASSES:
            arguments, learned = (
                {str(key): _from_json(item, custom, missing) for key, item in part.items()}
                for part in (given, value.get("learned", {}))
            )
            return _made(_CLASSES[name], arguments, learned)
    raise ValueError(f"{value!r:.80} is nothing that seqloader makes")


def _made(kind: type, arguments: dict[str, Any], learned: dict[str, Any]) -> Any:
    if issubclass(kind, Picture):
        coding, palette, dtype = learned.pop("coding"), learned.pop("palette"), learned.pop("stored_dtype")
        if palette is not None and len(bytes.fromhex(palette)) not in range(3, 769, 3):
            raise ValueError("a palette has 1 to 256 colours")
    made = kind(**arguments, **learned)
    if isinstance(made, Picture):
        made = made.with_settings(coding=coding, palette=palette)
        made.stored_dtype = None if dtype is None else np.dtype(dtype).name
    if learned:
        made.learned = tuple(learned)
    return made


def _leave_training(keywords: dict[str, Any], changes: Mapping[str, Any]) -> None:
    kept: list[Any] = []
    size = None
    for transform in _certain(transforms.parse_transforms(keywords["transform"])):
        if type(transform) is transforms.RandomResizedCrop:
            size, kept = transform.size, [earlier for earlier in kept if not isinstance(earlier, Crop)]
        elif type(transform) not in _RANDOM:
            kept.append(transform)
    unsettled = {"transform": [item for item in kept if type(item) is not transforms.CenterCrop]}
    unsettled["batch_transform"] = list(filter(None, [keywords["batch_transform"]]))
    for name, functions in unsettled.items():
        if functions and name not in changes:
            raise ConfigError(
                f"The config is from train mode, where {function_name(functions[0])} may augment or prepare the "
                f"pictures. Pass {name}= with what prepares them, or {name}=None."
            )
    keywords.update(transform=kept, sampler=None, patches=None, shard=None, drop_remainder=False)
    passed = transforms.possible(transforms.parse_transforms(changes.get("transform")))
    if size and "size" not in changes and not any(isinstance(transform, Crop) for transform in passed):
        _resize_as_cropped(keywords, size)


def _certain(chain: tuple[Any, ...]) -> Iterator[Any]:
    """What runs only by chance augments."""
    for transform in chain:
        if type(transform) is not transforms.Maybe:
            yield transform
        elif transform.probability == 1:
            yield from _certain(transform.transform)


def _resize_as_cropped(keywords: dict[str, Any], size: tuple[int, int]) -> None:
    """A crop's size is that of the smallest picture. The others keep their factor."""
    parts = [keywords[name] for name in _PARTS if not isinstance(keywords[name], _StandIn | None)]
    pictures = [field for field in flatten(parts, "inputs") if isinstance(field, Picture)]
    shared = None if is_native(keywords["size"]) else parse_size(keywords["size"])
    sizes = [field.size or shared for field in pictures]
    height, width = min(filter(None, sizes), default=size)
    for field, own in zip(pictures, sizes, strict=True):
        if own and (field.size or own != (height, width)):
            field.size = own[0] // height * size[0], own[1] // width * size[1]
    keywords.update(size=size, pad_to_multiple=1)


# Predicting


def predicting_keywords(
    config: Config, custom_objects: Mapping[str, Any] | None = None, **changes: Any
) -> dict[str, Any]:
    """The keywords of `open_loader` for predicting every row of new pictures."""
    if unknown := changes.keys() - {*_KEYWORDS, "threads"}:
        raise TypeError(f"Predictor takes no {min(unknown)}=. It takes {listed(_KEYWORDS, 20)} and 'threads'.")
    keywords = keywords_of(config, "predict", custom_objects, {"sampler": None, "shard": None, **changes})
    return {**keywords, "reads_targets": False}


class Predictor:
    """Runs a model on single pictures, which it prepares as the sequence of a config did.

    Args:
        model: A Keras model, or a function that takes a batch of inputs.
        config: What `get_config()` returned, or the path of a JSON file that holds it.
        tile: The size of overlapping windows that the model runs on, as in `predictions`.
        overlap: The fewest pixels that neighbouring windows share. It applies only with `tile`.
        custom_objects: Your own functions by name, as in `from_config`.
        **changes: Keywords of `DataSequence` that replace those of the config.
    """

    def __init__(
        self,
        model: Any,
        config: Config,
        tile: int | tuple[int, int] | None = None,
        overlap: int = 32,
        custom_objects: Mapping[str, Any] | None = None,
        **changes: Any,
    ) -> None:
        self._keywords = predicting_keywords(config, custom_objects, **changes)
        self._inputs = Layout(self._keywords["inputs"], None, None).part("input")
        self._model, self._tile, self._overlap = model, tile, overlap

    def __call__(self, inputs: Any) -> Any:
        """Return what `predictions` gives for one sample.

        Args:
            inputs: A path or URL, encoded bytes, a Pillow image or an array. Several input fields take their tuple or
                dict, in which `Noise` may be left out. With `views=`, a field of all views takes a list.
        """
        keywords = dict(self._keywords)
        views = keywords["views"]
        df = _manifest_of(self._inputs, inputs, views)
        if views:
            df = df.assign(_sample=0, _view=range(len(df)))
            keywords["views"] = replace(views, group="_sample", order="_view", once=True, negatives=0)
        with closing(open_loader(df, **keywords)) as loader:
            ((_, outputs),) = Predictions(loader, self._model, self._tile, self._overlap).with_rows()
        return outputs


def _manifest_of(structure: Any, inputs: Any, views: Views | None) -> pd.DataFrame:
    """One row, or one for each view."""
    count = views.count if views else 1
    columns: dict[Any, np.ndarray] = {}
    for field, value in _pair_up(structure, inputs):
        cells = [value] * count
        if views and (field.default_view if field.view is None else field.view) == ALL_VIEWS:
            cells = _items(value, count, field)
        for number, name in enumerate(field.columns):
            column = np.empty(count, object)
            for row, cell in enumerate(cells):
                column[row] = _items(cell, len(field.columns), field)[number] if name is not field.column else cell
            if name in columns and list(map(cell_label, column)) != list(map(cell_label, columns[name])):
                raise ConfigError(f"Several inputs are read from the column {name!r}. Pass one value for all of them.")
            columns[name] = column
    return pd.DataFrame(columns, index=range(count))


def _items(value: Any, count: int, field: Field) -> list[Any]:
    if not (isinstance(value, tuple | list | pd.Series) or np.ndim(value)) or len(value) != count:
        raise ConfigError(f"{field} takes a list of {count} values, but got {value!r:.60}.")
    return list(value)


def _pair_up(structure: Any, value: Any) -> list[tuple[ColumnField, Any]]:
    """Each field that reads a column, with its part of the value. Fields of one column may share a bare value."""
    if isinstance(structure, dict) and isinstance(value, Mapping) and value.keys() <= structure.keys():
        keys = [key for key, part in structure.items() if key in value or not isinstance(part, Noise)]
        if len(keys) == len(value):
            return _pair_up(tuple(structure[key] for key in keys), [value[key] for key in keys])
    if isinstance(structure, tuple) and isinstance(value, tuple | list):
        for parts in (structure, [part for part in structure if not isinstance(part, Noise)]):
            if len(parts) == len(value):
                return [pair for pairs in map(_pair_up, parts, value) for pair in pairs]
    fields = [field for field in flatten(structure, "inputs") if isinstance(field, ColumnField)]
    if any(field.column != fields[0].column for field in fields):
        raise ConfigError(f"The inputs are {structure}. Pass a value for each in that structure, not {value!r:.60}.")
    return [(field, value) for field in fields]
