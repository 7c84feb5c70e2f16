"""Saving a position in the data as JSON, and going on from it."""

import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import ConfigError, require_count
from ..samplers import Episodes, row_weights, runs_across_epochs, unit_length
from ..text import describe
from .loader import Loader
from .plan import Segment
from .position import Epoch, Position

_FORMAT_VERSION = 2
_OPTIONAL_SETTINGS = ("patches", "views", "pad_to_multiple", "batch_transform")  # A state names those that are set.
_MAX_RANKS = 1_000_000
_EPISODE_OPTIONS = re.compile(r"(, uniform=.*|, group=.*|\))$")
_TYPE_AND_COLUMN = re.compile(r"""\b[A-Z]\w*\((?:'[^']*'|"[^"]*"|\[[^]]*]|\([^)]*\)|\w+)""")


class _State(NamedTuple):
    version: int
    seed: int
    epoch: int
    segments: tuple[Segment, ...]  # what has been trained of the epoch; the last is the run that saved
    order: str
    settings: dict[str, Any]
    first_epoch: int  # of the rows, where the sampler's passes run across epochs


def save_state(position: Position) -> dict[str, Any]:
    place = position.place
    epoch, step = place.epoch, place.step
    if place.is_end and not position.in_loop:  # Whoever reads next starts the next epoch.
        epoch, step = position.planned(epoch.number + 1), 0
    if epoch.is_reordered:
        raise ConfigError("This epoch's order was set through `indexes`, which a state cannot hold. Use a sampler.")
    if step and epoch.batch_order is not None:
        raise ConfigError(
            "fit has shuffled the batches of a sequence that is not in train mode, which a state cannot hold. "
            'Train on a sequence with mode="train".'
        )
    settings = epoch.loader.settings
    state = {
        "version": _FORMAT_VERSION,
        "seed": settings.seed,
        "epoch": epoch.number,
        "step": epoch.cut + step,
        "world_size": settings.world_size,
        "earlier": [list(segment) for segment in epoch.earlier],
        "order": epoch.plan.digest,
        "settings": _settings(epoch.loader),
    }
    if runs_across_epochs(settings.sampler):
        state["first_epoch"] = epoch.first_epoch
    return state


def load_state(position: Position, state: Mapping[str, Any]) -> None:
    """Nothing changes unless the whole state fits."""
    saved, loader = _parse(state), position.loader
    last = saved.segments[-1]
    same_world = last.world_size == loader.settings.world_size
    _require_same_settings(loader, saved, same_world)

    if saved.seed != loader.settings.seed:
        loader = loader.with_settings(seed=saved.seed)
    whole = Epoch(loader, saved.epoch, saved.first_epoch)
    if whole.plan.digest != saved.order and not _has_other_order(saved, loader):
        raise ConfigError(
            "The state is from another order of rows: the sampler, the columns that it reads, or NumPy's random "
            "numbers have changed. Call set_epoch() to go on from the start of an epoch instead."
        )
    if same_world or last.steps == 0:
        earlier, step = saved.segments[:-1], last.steps
    else:
        earlier, step = saved.segments, 0
    epoch = whole
    if earlier:
        epoch = replace(whole, earlier=earlier)
        if not len(epoch.plan):
            epoch, step = whole, len(whole.plan)
    position.loader, position.is_set = loader, True
    position.jump(epoch, min(step, len(epoch.plan)))  # In evaluation, the rank that saved may have had one more batch.


def _parse(state: Mapping[str, Any]) -> _State:
    try:
        version = require_count("version", state["version"])
        if version <= _FORMAT_VERSION:
            settings = dict(state["settings"])
            segments = [*state["earlier"], (state["world_size"], settings["batch_size"], state["step"])]
            return _State(
                version,
                require_count("seed", state["seed"], 0),
                require_count("epoch", state["epoch"], 0),
                tuple(_parse_segment(*values) for values in segments),
                str(state["order"]),
                settings,
                require_count("first_epoch", state.get("first_epoch", 0), 0),
            )
    except (LookupError, TypeError, ValueError) as error:
        cause = str(error).rstrip(".")
        if isinstance(error, KeyError):
            cause = f"it lacks {error}"
        raise ConfigError(f"This is not a state from state_dict(): {cause}. Pass that dict unchanged.") from None
    raise ConfigError(
        f"The state has format version {version}, but this release reads up to {_FORMAT_VERSION}. Upgrade seqloader."
    )


def _parse_segment(*values: Any) -> Segment:
    world_size, batch_size, steps = values
    segment = Segment(
        require_count("world_size", world_size),
        require_count("batch_size", batch_size),
        require_count("step", steps, 0),
    )
    if segment.world_size > _MAX_RANKS or segment.batch_size > sys.maxsize:
        raise ValueError(f"no run has {world_size} ranks with batches of {batch_size}")
    return segment


def _require_same_settings(loader: Loader, state: _State, same_world: bool) -> None:
    saved, own = dict(state.settings), _settings(loader)
    for name in _OPTIONAL_SETTINGS:
        saved.setdefault(name, "none")
        own.setdefault(name, "none")
    if loader.settings.seed_was_given:
        saved["seed"], own["seed"] = state.seed, loader.settings.seed
    if not same_world:  # People change the batch size with the world size, to keep their product.
        del own["batch_size"]
    if state.version == 1:
        for name in set(_excused_in_version_1(state, own, loader)):
            own.pop(name, None)
    differences = [f"{name} was {saved.get(name)} but is {own[name]}" for name in own if saved.get(name) != own[name]]
    if differences:
        raise ConfigError(f"The state is from another sequence: {'; '.join(differences)}. Make them the same.")


def _has_other_order(state: _State, loader: Loader) -> bool:
    """Outside training, a version 1 state of `Views(once=True)` planned each group's first row in the manifest."""
    views = loader.settings.views
    if state.version == 1 and views and views.once and not loader.settings.training:
        return True
    return _has_other_episodes(state, loader)


def _has_other_episodes(state: _State, loader: Loader) -> bool:
    """The episodes of a version 1 state favoured large classes, or were drawn otherwise from groups."""
    return state.version == 1 and isinstance(loader.settings.sampler, Episodes)


def _excused_in_version_1(state: _State, own: dict[str, Any], loader: Loader) -> Iterator[str]:
    """The settings that may differ from the state's, as their defaults differ or an error asks to change them."""
    saved = state.settings
    for role in ("inputs", "targets", "weights"):
        if _TYPE_AND_COLUMN.findall(str(saved.get(role))) == _TYPE_AND_COLUMN.findall(own[role]):
            yield role
        if "size=" in own[role] and own[role] != saved.get(role):
            yield "size"
    if _has_other_episodes(state, loader):
        if _EPISODE_OPTIONS.sub("", str(saved.get("sampler"))) == _EPISODE_OPTIONS.sub("", own["sampler"]):
            yield "sampler"
        if state.segments[-1].batch_size % unit_length(loader.settings.sampler):
            yield "batch_size"
        if isinstance(saved.get("rows"), int) and own["rows"] < saved["rows"]:  # Small classes were left out.
            yield from ("rows", "data")


def _settings(loader: Loader) -> dict[str, Any]:
    settings = loader.settings
    described = {
        "rows": len(loader.df),
        "data": loader.digest,
        "batch_size": settings.batch_size,
        "mode": "train" if settings.training else "evaluation",
        "drop_remainder": settings.drop_remainder,
        "size": ", ".join(f"{picture.size} {picture.fit}" for picture in loader.source.settings.values()),
        "sampler": describe(settings.sampler),
        "transform": ", ".join(map(describe, settings.transforms)) or "none",
        "targets": "none",
        "weights": "none",
        **loader.layout.describe(),
        **{name: describe(value) for name in _OPTIONAL_SETTINGS if (value := getattr(settings, name)) is not None},
    }
    weights = row_weights(settings.sampler, loader.df)
    if weights is not None:  # A small change may leave this epoch's order as it was.
        checksum = hashlib.sha256(weights.astype("<f8").tobytes()).hexdigest()[:16]
        described["the checksum of the sampler's weights"] = checksum
    return described
