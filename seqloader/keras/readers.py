"""Those who read a sequence by index: `evaluate`, `predict`, PyTorch's DataLoader, and a loop over a wrapper."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np

from ..errors import ConfigError
from ..loader import Settings
from ..loader.position import Epoch, Mover
from .caller import Caller
from .own_step import Padding, has_own_step, padded_targets, refuse_row_weights, without_padding

if TYPE_CHECKING:
    from .serving import ServingSequence


class Read(NamedTuple):
    """One reader's request for a batch."""

    epoch: Epoch
    index: int  # type: ignore[assignment]
    upcoming: Sequence[int] = ()  # its next batches
    reader: Hashable = "look"  # whose look-ahead that is


class Share(NamedTuple):
    """Under `keras.distribution`, Keras deals the batches out to processes in turn."""

    process: int = 0
    processes: int = 1

    def steps(self, batches: int) -> int:
        return len(range(self.process, batches, self.processes))


class Reader:
    """One of Keras's adapters. This one, for `evaluate`, `predict` or a validation, moves nothing."""

    trains = False

    def __init__(self, sequence: ServingSequence, caller: Caller, call: Caller) -> None:
        self.sequence, self.position = sequence, sequence._position
        settings = self.position.loader.settings
        refuse_predict(settings, call)
        self.share = Share()
        if not caller.is_legacy:
            self.share = _share(settings)
        self._is_wrapped = caller.dataset is not sequence
        model = call.variables.get("self")
        self._own_step_of = None
        if call.method != "predict" and not self._is_wrapped and has_own_step(model, training=self.trains):
            self._own_step_of = weakref.ref(model)  # The model keeps its adapter for validation, and that this reader.
        self._weighs = bool(self._own_step_of and settings.pads and padded_targets(self.position.loader.layout))
        if self._weighs and self.trains and call.variables.get("class_weight"):
            raise ConfigError(
                'class_weight= would count the padding of size="native". Drop it, and pass a map of weights= to the '
                "sequence."
            )
        strategy = getattr(model, "distribute_strategy", None)
        self._replicas = getattr(strategy, "num_replicas_in_sync", 1)
        self._epoch: Epoch | None = None  # of the pass under way

    def open(self) -> None:
        """What has to wait until the sequence knows this reader."""

    def length(self, caller: Caller) -> int:
        if not caller.in_pass:
            self.position.apply_update()
        epoch = self.position.epoch.uncut()
        if caller.in_pass:
            self._epoch = epoch
        else:
            self.refuse_uneven_batches(epoch, training=False)
        return self.sequence._measure(epoch)

    def read(self, caller: Caller, index: int) -> Read:
        if not caller.in_pass:
            return self.probe(caller, index)
        epoch, stride = self._epoch or self.position.epoch, self.share.processes
        return Read(epoch, index, range(index + stride, len(epoch.plan), stride), "score")

    def for_step(self, batch: Any, paddings: Mapping[str, Padding]) -> Any:
        """The batch as the model gets it."""
        layout = self.position.loader.layout
        if self._own_step_of:
            refuse_row_weights(layout, batch)
            if self._weighs:
                return without_padding(layout, batch, paddings, self._own_step_of())
        return batch

    def begin(self, caller: Caller) -> None:
        pass

    def end(self, caller: Caller) -> None:
        self._epoch = None
        self.position.loader.discard("score")

    def probe(self, caller: Caller, index: int) -> Read:
        """A batch that shows Keras the shapes. It may ask for any index below the length that it was told."""
        epoch = self.position.epoch.uncut()
        if index % 2 and not caller.in_pass:  # Keras fixes every side on which its first two batches agree.
            epoch = padded_further(epoch)
        return Read(epoch, index % max(self.sequence._measure(epoch), 1))

    def refuse_uneven_batches(self, epoch: Epoch, *, training: bool) -> None:
        """A replica with no rows makes BatchNormalization's weights NaN, and JAX needs equal parts."""
        devices, replicas = _devices_of_batch(), self._replicas if training else 1
        if devices == replicas == 1:
            return
        sizes = np.unique(np.diff(epoch.plan.bounds)).tolist()
        uneven = [size for size in sizes if size % devices or math.ceil(size / replicas) * (replicas - 1) >= size]
        if uneven and not (self._is_wrapped and epoch.loader.settings.batch_size in uneven):  # It may join batches.
            count = max(devices, replicas)
            raise ConfigError(
                f"A batch of {uneven[0]} rows cannot be shared among {count} devices. "
                f"Pass drop_remainder=True, and a batch_size that is a multiple of {count}."
            )


def refuse_predict(settings: Settings, call: Caller) -> None:
    if call.method == "predict" and settings.training:
        raise ConfigError(
            "This sequence is in train mode, so the outputs of predict would be shuffled and augmented. "
            'Make it with mode="predict", or call seq.predictions(model).'
        )


def follow_initial_epoch(sequence: ServingSequence, call: Caller, steps: int | None) -> None:
    """For a `fit` that takes `steps` batches in each of its epochs from a generator or dataset over the sequence."""
    position, rounds = sequence._position, call.variables.get("initial_epoch")
    is_fresh = not position.is_set and position.place.mover is Mover.USER and not position.epoch.number
    if not (rounds and is_fresh and position.loader.settings.training):
        return
    if steps != sequence._measure(position.epoch):
        raise ConfigError(
            f"A generator or dataset hides how much data came before initial_epoch={rounds}, unless each epoch has "
            "len(seq) steps. Pass the sequence itself to fit, or first call seq.set_epoch(n) with the pass to start."
        )
    position.jump(sequence._epoch_after(rounds))
    position.is_set = True


def padded_further(epoch: Epoch) -> Epoch:
    """At native size, the same epoch with larger sides than those of its first batch."""
    loader, multiple = epoch.loader, epoch.loader.settings.pad_to_multiple
    if not multiple:
        return epoch
    sizes = loader.load(epoch.plan, 0).unpadded_sizes.values()
    longest = max((int(np.max(of_field)) for of_field in sizes), default=0)
    return epoch.with_settings(pad_to_multiple=(math.ceil(longest / multiple) + 1) * multiple)


def begin_pass_by_index(sequence: ServingSequence, reader: str, caller: Caller) -> None:
    """A pass of a DataLoader, or of a loop over a wrapper, is an epoch. It always starts at batch 0."""
    position = sequence._position
    place, training = position.place, position.loader.settings.training
    if place.step and place.mover is Mover.USER:
        raise ConfigError(
            f"{reader} reads by index, so it would repeat the {place.step} batches that came before the state. "
            "To resume, loop over the sequence itself: for batch in seq."
        )
    if training and caller.torch_loader is not None and caller.torch_loader.num_workers:
        if caller.torch_loader.persistent_workers:
            raise ConfigError(
                "Persistent workers would keep their first epoch for ever, whatever set_epoch says. "
                "Pass num_workers=0 to the DataLoader: the sequence has its own threads."
            )
        has_forked = getattr(caller.torch_iterator, "_workers", None)  # A random sampler starts only after that.
        if has_forked and (place.step or place.doubt or position.update_waits):
            raise ConfigError(
                "The DataLoader's workers would repeat the last epoch. Call seq.set_epoch(epoch) before each pass, "
                "or pass num_workers=0: the sequence has its own threads."
            )
    place = position.start(Mover.LOOP, sequence._measure, sequence._follow)
    doubt = (
        f"{reader} reads by index, so a state cannot tell which batches were trained. "
        "Take it after seq.on_epoch_end(), or loop over the sequence itself."
    )
    position.place = place._replace(mover=Mover.LOOP, is_read=True, doubt=doubt)


def _share(settings: Settings) -> Share:
    distribution = keras.distribution.distribution()
    if not getattr(distribution, "auto_shard_dataset", False) or getattr(distribution, "num_data_shards", 1) == 1:
        return Share()
    if settings.world_size > 1:
        raise ConfigError(
            "Both shard= and keras.distribution would split the data, so most of it would never be read. "
            "Pass auto_shard_dataset=False to the distribution, or drop shard=."
        )
    if settings.training and not settings.seed_was_given:
        raise ConfigError("keras.distribution deals batches out to processes, so pass the same seed= on all.")
    return Share(distribution.data_shard_id, distribution.num_data_shards)


def _devices_of_batch() -> int:
    """Among how many devices `keras.distribution` splits a batch of this process."""
    distribution = keras.distribution.distribution()
    if distribution is None or keras.backend.backend() != "jax":
        return 1
    mesh = distribution.device_mesh
    axis = getattr(distribution, "batch_dim_name", None) or mesh.axis_names[0]
    return int(max(1, mesh.shape[list(mesh.axis_names).index(axis)] // sys.modules["jax"].process_count()))
