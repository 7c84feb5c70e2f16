"""What each reader of a sequence needs or is refused: Keras's steps, generators, tf.data and PyTorch's DataLoader."""

from __future__ import annotations

import json
import math
import sys
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import tree

from .. import storage
from ..errors import ConfigError
from ..fields import Layout, pictures_among
from ..loader import Loader, Settings
from ..loader.position import Epoch, Mover
from .hand_written import Padding, Read

if TYPE_CHECKING:
    from .serving import Caller, ServingSequence

USE_THE_SEQUENCE = "Pass the sequence itself to Keras, and subclass it to change its batches."


class Reader:
    """One of Keras's adapters. This one, for `evaluate`, `predict` or a validation, moves nothing."""

    trains = False

    def __init__(self, sequence: ServingSequence, caller: Caller, call: Caller) -> None:
        super().__init__()
        self.sequence, self.position = sequence, sequence._position
        self.is_wrapped, self.has_workers = caller.dataset is not sequence, has_workers(caller, call)
        loader, model = self.position.loader, call.variables.get("self")
        _refuse_predict(loader.settings, call)
        self.process, self.processes = (0, 1) if caller.is_legacy else _share(loader.settings)
        self._replicas = getattr(getattr(model, "distribute_strategy", None), "num_replicas_in_sync", 1)
        self._epoch: Epoch | None = None  # of the pass under way

        # The model keeps its adapter for validation, and that this reader.
        self._own_step_of = weakref.ref(model) if _has_own_step(call, training=self.trains) else None
        self._weighs = bool(self._own_step_of and _padded_targets(loader))
        if self._weighs and self.trains and call.variables.get("class_weight"):
            raise ConfigError(
                'class_weight= would count the padding of size="native". Drop it, and pass a map of weights= to the '
                "sequence."
            )
        has_begun = self.is_wrapped and not caller.is_legacy and caller.adapter_method != "num_batches"
        if self._weighs and (self.has_workers or has_begun):
            _refuse_padding(loader, "a wrapper with workers or a length of its own")
            self._weighs = False
        if self.is_wrapped and (self._weighs or loader.layout.part("weight") is not None):
            standardize = caller.adapter._standardize_batch  # The one place where a wrapper's batches can be seen.
            caller.adapter._standardize_batch = lambda batch: standardize(self.for_step(batch))

    def open(self, call: Caller) -> None:
        """What has to wait until the sequence knows this reader."""

    def length(self, caller: Caller) -> int:
        if caller.in_pass:
            self._epoch = epoch = self.position.epoch.uncut()
        else:
            self.position.apply_update()
            self.refuse_uneven_batches(epoch := self.position.epoch.uncut())
        return self.sequence._measure(epoch)

    def read(self, caller: Caller, index: int) -> Read:
        if not caller.in_pass:
            return self.probe(caller, index)
        epoch = self._epoch or self.position.epoch
        return Read(epoch, index, range(index + self.processes, len(epoch.plan), self.processes), "score")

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

    def for_step(self, batch: Any) -> Any:
        """The batch as the model gets it. A custom step gets it as it is."""
        if not self._own_step_of or not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            return batch
        loader = self.position.loader
        _refuse_row_weights(loader.layout, batch)
        if not self._weighs:
            return batch
        paddings = self.sequence._thread.get().paddings
        paddings = {name: paddings[name] for name in _padded_targets(loader) if name in paddings}
        targets = set(map(id, tree.flatten(batch[1])))
        if self.is_wrapped and any(id(padding.array()) not in targets for padding in paddings.values()):
            if all(np.size(weight) == len(weight) for weight in tree.flatten(batch[2:])):  # It has no map of weights.
                _refuse_padding(loader, "a wrapper that changes the targets")
            return batch
        return _without_padding(loader.layout, batch, paddings, self._own_step_of())

    def refuse_uneven_batches(self, epoch: Epoch) -> None:
        """A replica with no rows makes BatchNormalization's weights NaN, and JAX needs equal parts."""
        devices, replicas = _devices_of_batch(), self._replicas if self.trains else 1
        if devices == replicas == 1:
            return
        sizes = np.unique(np.diff(epoch.plan.bounds)).tolist()
        uneven = [size for size in sizes if size % devices or math.ceil(size / replicas) * (replicas - 1) >= size]
        if uneven and not (self.is_wrapped and epoch.loader.settings.batch_size in uneven):  # It may join batches.
            count = max(devices, replicas)
            raise ConfigError(
                f"A batch of {uneven[0]} rows cannot be shared among {count} devices. "
                f"Pass drop_remainder=True, and a batch_size that is a multiple of {count}."
            )


def has_workers(caller: Caller, call: Caller) -> bool:
    """Whether Keras reads from a pool of its own, by index and far ahead."""
    if caller.is_legacy:
        workers, forks = call.variables.get("workers", 1), call.variables.get("use_multiprocessing")
    else:
        workers, forks = caller.dataset.workers, caller.dataset.use_multiprocessing
    return bool(workers > 1 or (workers and forks))


def _refuse_predict(settings: Settings, call: Caller) -> None:
    if call.method == "predict" and settings.training:
        raise ConfigError(
            "This sequence is in train mode, so the outputs of predict would be shuffled and augmented. "
            'Make it with mode="predict", or call seq.predictions(model).'
        )


def _share(settings: Settings) -> tuple[int, int]:
    """This process and the number of those to which `keras.distribution` deals the batches in turn."""
    distribution = keras.distribution.distribution()
    if not getattr(distribution, "auto_shard_dataset", False) or getattr(distribution, "num_data_shards", 1) == 1:
        return 0, 1
    if settings.world_size > 1:
        raise ConfigError(
            "Both shard= and keras.distribution would split the data, so most of it would never be read. "
            "Pass auto_shard_dataset=False to the distribution, or drop shard=."
        )
    if settings.training and not settings.seed_was_given:
        raise ConfigError("keras.distribution deals batches out to processes, so pass the same seed= on all.")
    return distribution.data_shard_id, distribution.num_data_shards


def _devices_of_batch() -> int:
    """Among how many devices `keras.distribution` splits a batch of this process."""
    distribution = keras.distribution.distribution()
    if distribution is None or keras.backend.backend() != "jax":
        return 1
    mesh = distribution.device_mesh
    axis = getattr(distribution, "batch_dim_name", None) or mesh.axis_names[0]
    return int(max(1, mesh.shape[list(mesh.axis_names).index(axis)] // sys.modules["jax"].process_count()))


def padded_further(epoch: Epoch) -> Epoch:
    """At native size, the same epoch with larger sides than those of its first batch."""
    loader, multiple = epoch.loader, epoch.loader.settings.pad_to_multiple
    if not multiple:
        return epoch
    sizes = loader.load(epoch.plan, 0).unpadded_sizes.values()
    longest = max((int(np.max(of_field)) for of_field in sizes), default=0)
    return epoch.with_settings(pad_to_multiple=(math.ceil(longest / multiple) + 1) * multiple)


# The weights that Keras's own train and test steps need


def _has_own_step(call: Caller, *, training: bool) -> bool:
    step = getattr(call.variables.get("self"), "train_step" if training else "test_step", None)
    return call.method != "predict" and getattr(step, "__module__", "").startswith(("keras.", "tf_keras."))


def _padded_targets(loader: Loader) -> list[str]:
    """The names of those whose padding would count. A loss leaves out an `ignore_id` by itself."""
    pictures = pictures_among(tree.flatten(loader.layout.part("target"))) if loader.settings.pads else []
    return [field.name for field in pictures if field.size is None and getattr(field, "ignore_id", None) is None]


def _refuse_padding(loader: Loader, reader: str) -> None:
    """A map of weights is 0 on the padding already."""
    if _padded_targets(loader) and not pictures_among(tree.flatten(loader.layout.part("weight"))):
        raise ConfigError(
            f'The loss would count the padding of size="native", since no weights can be added behind {reader}. '
            f"{USE_THE_SEQUENCE} Or pass batch_size=1 and pad_to_multiple=1."
        )


def _refuse_row_weights(layout: Layout, batch: Any) -> None:
    """Keras would spread a weight for each row along the last axes of a picture."""
    if layout.part("weight") is None or not isinstance(batch, tuple | list) or len(batch) != 3:
        return
    fields, targets, weights = tree.flatten(layout.part("weight")), tree.flatten(batch[1]), tree.flatten(batch[2])
    if len(weights) == 1:
        fields, weights = fields * len(targets), weights * len(targets)
    for field, target, weight in zip(fields, targets, weights, strict=False):
        if len(np.shape(target)) >= 4 and np.shape(weight)[1:] in ((), (1,)) and not getattr(field, "shape", None):
            raise ConfigError(
                f"{field} gives one weight a row, but its target is a picture, so Keras's losses would weigh pixel "
                f"columns. Pass Values({field.name!r}, shape=(1, 1)), or shape=1 for a loss of one number a picture."
            )


def _without_padding(layout: Layout, batch: Any, paddings: Mapping[str, Padding], model: Any) -> Any:
    """The batch with weights that leave out the padding of its targets, times any that it had."""
    fields, targets = tree.flatten(layout.part("target")), tree.flatten(batch[1])
    given = tree.flatten(batch[2] if len(batch) == 3 else None)
    if len(given) == 1:
        given *= len(targets)
    if not len(fields) == len(targets) == len(given):  # The user's code has made other targets.
        return batch
    weights = []
    for field, target, weight in zip(fields, targets, given, strict=True):
        shape, padding = tuple(np.shape(target)), paddings.get(field.name)
        if weight is None:
            weight = np.ones(shape[:1] + (1,) * (len(shape) - 1), np.float32)
        if padding and shape[:-1] == padding.shape[:-1]:
            inside = np.zeros((len(padding.sizes), *shape[-3:-1]), np.float32)
            for picture, (height, width) in zip(inside, padding.sizes, strict=True):
                picture[:height, :width] = picture.size / (height * width)  # Keras divides by all pixels.
            weight = np.asarray(weight, np.float32)
            # A last axis of 1 suits a loss for each pixel, for each channel, and for each picture.
            weight = weight.reshape(weight.shape + (1,) * (len(shape) - weight.ndim)) * inside.reshape(*shape[:-1], 1)
        weights.append(weight)
    return batch[0], batch[1], _like_outputs(model, batch[1], weights)


def _like_outputs(model: Any, targets: Any, weights: list[Any]) -> Any:
    """Keras brings the targets into the structure of the model's outputs, but not the weights."""
    if len(weights) == 1:
        return weights[0]
    packed = tree.pack_sequence_as(targets, weights)
    if isinstance(packed, dict) and isinstance(getattr(model, "output", None), list | tuple):
        if set(model.output_names) == set(packed):
            return tuple(packed[name] for name in model.output_names)
        return tuple(weights)
    return packed


# Generators, datasets and DataLoaders, which hide what becomes of a batch


def refuse_for_stream(sequence: ServingSequence, call: Caller) -> None:
    """For the call of Keras that reads a generator or dataset over the sequence."""
    loader = sequence._position.loader
    _refuse_predict(loader.settings, call)
    if _has_own_step(call, training=call.method == "fit"):
        _refuse_padding(loader, "a generator or dataset")
        if loader.layout.part("weight") is not None:
            _refuse_row_weights(loader.layout, sequence._serve(Read(sequence._epoch, 0)))


def skip_trained_rounds(sequence: ServingSequence, call: Caller, rounds_are_passes: bool) -> None:
    """Follow `initial_epoch` or a backup, for a reader that may take batches before Keras's callbacks run."""
    position, rounds = sequence._position, call.variables.get("initial_epoch")
    cause, is_placed = f"initial_epoch={rounds}", position.is_set
    for backup in call.callbacks_named("BackupAndRestore"):
        metadata = storage.join(str(backup.backup_dir), "training_metadata.json")
        if storage.is_file(metadata):
            rounds = json.loads(storage.read_bytes(metadata, 1 << 20))["epoch"] or rounds
        elif storage.is_file(storage.join(str(backup.backup_dir), "chief", "checkpoint")):  # legacy Keras's
            rounds, rounds_are_passes = 1, False
        else:
            continue
        cause = f"the backup in {backup.backup_dir}"
        if is_placed and position.place.mover is not Mover.USER:  # It is where the training broke off.
            is_placed = rounds_are_passes = False
    if rounds and not is_placed and position.loader.settings.training:
        if not rounds_are_passes:
            raise ConfigError(
                f"A generator, a dataset or Keras's workers hide how much data came before {cause}. "
                "Pass the sequence itself to fit, or first call seq.set_epoch(n) with the pass to start."
            )
        epoch = position.start(Mover.LOOP, sequence._measure, sequence._follow).epoch
        for _ in range(rounds):
            epoch = sequence._follow(epoch)
        position.jump(epoch)
    position.is_set = True


def begin_pass_by_index(sequence: ServingSequence, reader: str, caller: Caller) -> None:
    """A pass of a DataLoader, or of a loop over a wrapper, is an epoch. It always starts at batch 0."""
    position, place = sequence._position, sequence._position.place
    if place.step and place.mover is Mover.USER:
        raise ConfigError(
            f"{reader} reads by index, so it would repeat the {place.step} batches that came before the state. "
            "To resume, loop over the sequence itself: for batch in seq."
        )
    if position.loader.settings.training and caller.torch_loader is not None and caller.torch_loader.num_workers:
        has_forked = getattr(caller.torch_iterator, "_workers", None)  # A random sampler starts only after that.
        is_spent = place.step or place.doubt or position.update_waits
        if caller.torch_loader.persistent_workers or (has_forked and is_spent):
            raise ConfigError(
                "The DataLoader's workers would repeat an epoch. Pass num_workers=0: the sequence has its own threads. "
                "Or call seq.set_epoch(epoch) before each pass, without persistent_workers."
            )
    place = position.start(Mover.LOOP, sequence._measure, sequence._follow)
    doubt = (
        f"{reader} reads by index, so a state cannot tell which batches were trained. "
        "Take it after seq.on_epoch_end(), or loop over the sequence itself."
    )
    position.place = place._replace(mover=Mover.LOOP, is_read=True, doubt=doubt)
