"""Finding out who calls a sequence, and sending the call to that reader before a subclass's override sees it.

`fit(shuffle=False)` and `evaluate` make the very same calls, with no arguments to tell them apart, so the call stack
has to. `find_caller` is the one function that looks at it.
"""

from __future__ import annotations

import inspect
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import wraps
from types import FrameType
from typing import Any

import numpy as np
from keras import tree

from ..concurrency import PerProcess
from ..errors import ConfigError
from ..loader import Loader
from ..loader.position import Mover, Place
from . import ADAPTER_MODULES, SEQUENCE_BASES
from .fit import Fit, WrappedFit
from .hand_written import HandWrittenSequence, Read
from .readers import Reader, begin_pass_by_index, has_workers, padded_further, refuse_for_stream, skip_trained_rounds


@dataclass
class Caller:
    adapter: Any = None  # Keras makes one for each reader of a Sequence: a `fit`, its validation, an `evaluate`
    adapter_method: str = ""
    in_pass: bool = False  # from the adapter's generator, whose batches go to the model
    method: str = ""  # the innermost of the model's `fit`, `evaluate` and `predict`
    frame: FrameType | None = None  # of that method
    callback: str = ""  # the hook of Keras's callbacks from which it comes, such as "on_epoch_end"
    by_tf_data: bool = False
    wrapper_step: int | None = None  # of a `for` loop over the user's own Sequence
    torch_iterator: Any = None  # of PyTorch's DataLoader
    torch_loader: Any = None  # seen only while it starts a pass

    @property
    def variables(self) -> Any:
        """The arguments and locals of `method`, by name."""
        return self.frame.f_locals if self.frame else {}

    @property
    def dataset(self) -> Any:
        """The Sequence that the adapter reads: one of ours, or the user's wrapper around it."""
        return next((value for value in vars(self.adapter).values() if isinstance(value, SEQUENCE_BASES)), None)

    @property
    def is_legacy(self) -> bool:
        return type(self.adapter).__module__.startswith("tf_keras.")

    def callbacks_named(self, name: str) -> list[Any]:
        callbacks = self.variables.get("callbacks")  # one callback, nested lists or a CallbackList
        return [one for one in tree.flatten(getattr(callbacks, "callbacks", callbacks)) if type(one).__name__ == name]

    def calls(self) -> list[Caller]:
        """The `fit`, `evaluate` or `predict` behind this. In a thread of tf.data, it may be that of any thread."""
        if self.method:
            return [self]
        return [call for call in map(find_caller, sys._current_frames().values()) if call.method]

    def fit(self) -> Caller | None:
        """The call whose training data the adapter may be reading."""
        fits = (call for call in self.calls() if call.method == "fit")
        return next((call for call in fits if call.variables.get("x") is self.dataset), None)


def find_caller(frame: FrameType | None = None) -> Caller:
    """Who is behind that frame, by default the current one."""
    caller, in_keras = Caller(), False
    frame = frame or sys._getframe(1)
    while frame and caller.method != "fit":
        module, function = frame.f_globals.get("__name__") or "", frame.f_code.co_name
        if module in ADAPTER_MODULES and not (caller.adapter or caller.method):
            owner = frame.f_locals.get("self")
            if type(owner).__name__.endswith(("DatasetAdapter", "SequenceAdapter")):
                caller.adapter, caller.adapter_method = owner, function
                caller.in_pass = bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
            elif function == "__iter__":
                caller.wrapper_step = frame.f_locals.get("index")
        elif module.startswith(("keras.", "tf_keras.")):
            in_keras = True  # On PyTorch, Keras has a DataLoader of its own.
            if ".callbacks" in module:
                caller.callback = function
            elif function in ("fit", "evaluate", "predict"):
                if not caller.method:
                    caller.method, caller.frame = function, frame
                elif function == "fit":
                    break
        elif module.startswith("tensorflow.python.data."):
            caller.by_tf_data = True
        elif module == "torch.utils.data._utils.worker":
            break  # The frames beyond are those of the process that it was forked from.
        elif module == "torch.utils.data.dataloader" and not (in_keras or caller.adapter):
            owner = frame.f_locals.get("self")
            if hasattr(owner, "__next__"):
                caller.torch_iterator = owner
            elif hasattr(owner, "num_workers"):
                caller.torch_loader = owner
        frame = frame.f_back
    return caller


def _route_read(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def routed(self: ServingSequence, index: int, *arguments: Any, **keywords: Any) -> Any:
        def get(index: int) -> Any:
            return method(self, index, *arguments, **keywords)

        thread = self._thread.get()
        if thread.read is not None:
            return get(index)
        caller, index = find_caller(), operator.index(index)
        if index < 0 and -index <= (length := self._measure(self._epoch)):
            index += length
        if caller.adapter is None or thread.trial is not None:
            if not caller.callback:
                self._follow_read_by_index(caller)
            return self._serve(self._read_by_index(index), get)
        reader = self._reader(caller)
        batch = self._serve(reader.read(caller, index), get)
        return batch if reader.is_wrapped else reader.for_step(batch)

    return routed


def _route_length(method: Callable[[Any], Any], *, is_len: bool) -> Callable[[Any], Any]:
    @wraps(method)
    def routed(self: ServingSequence) -> Any:
        thread = self._thread.get()
        if thread.read is None and thread.trial is None:
            caller = find_caller()
            if caller.adapter is None:
                self._follow_dataloader(caller)
            elif not is_len or caller.is_legacy or caller.dataset is not self:  # Keras 3 itself asks `num_batches`.
                return self._reader(caller).length(caller)
        return method(self)

    return routed


def _route_epoch_end(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def routed(self: ServingSequence, *arguments: Any, **keywords: Any) -> None:
        if self._thread.get().trial is not None:
            return method(self, *arguments, **keywords)
        caller, place = find_caller(), self._position.place
        is_read = place.is_read or place.step > 0  # A hand-written `__init__` often calls its hook for the first order.
        if caller.adapter is not None and not caller.in_pass:
            self._reader(caller).end(caller)
        elif is_read or not (caller.callback and place.mover is Mover.TRAINER):
            following = self._follow(place.epoch, lambda: method(self, *arguments, **keywords), is_read=is_read)
            self._position.jump(following)

    return routed


class ServingSequence(HandWrittenSequence):
    def __init__(self, loader: Loader) -> None:
        super().__init__(loader)
        self._readers: PerProcess[Any] = PerProcess(weakref.WeakKeyDictionary)  # by adapter
        self._started: PerProcess[Any] = PerProcess(weakref.WeakSet)  # the generators and iterators that were followed
        self._last_index = -1
        self._backed_up: tuple[int | None, int, Place] | None = None  # a round, and the jumps and place at its start

    def __init_subclass__(cls: Any, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("__getitem__", "get_batch_Models", "get_batch_Wireframes"):
            setattr(cls, name, _route_read(getattr(cls, name)))
        cls.__len__ = _route_length(cls.__len__, is_len=True)
        cls.on_epoch_end = _route_epoch_end(cls.on_epoch_end)
        if isinstance(length := cls.num_batches, property) and length.fget:
            cls.num_batches = length.getter(_route_length(length.fget, is_len=False))

    def __iter__(self) -> Iterator[Any]:
        """Yield the batches of an epoch. In train mode each new loop is the next one, or the rest of a loaded state's.

        A loop moves nothing if it is dropped after one batch, or runs inside another loop or a callback.
        """
        if self._thread.get().read is not None or self._begins_a_look(find_caller()):
            epoch = self._epoch.uncut()
            for index in range(length := self._measure(epoch)):
                yield self._serve(Read(epoch, index, range(index + 1, length), "inner loop"))
            return
        reader = "inner loop" if self._position.in_loop else "loop"
        with closing(self._position.loop(self._measure, self._follow, self._doubt_if_read_ahead)) as places:
            for epoch, step, *_ in places:
                yield self._serve(Read(epoch, step - 1, range(step, len(epoch.plan)), reader))

    def on_epoch_begin(self) -> None:
        """Keras calls this before each of its epochs. Your own loop need not."""
        caller = find_caller()
        if caller.adapter is not None and not caller.in_pass:
            self._reader(caller).begin(caller)
        else:
            self._position.apply_update()
            self._position.note_read()

    def _reader(self, caller: Caller) -> Reader:
        readers = self._readers.get()
        if caller.adapter not in readers:
            call = caller.fit()
            kind: type[Reader] = WrappedFit
            # `fit` also makes the adapter for validation, but only after its first round.
            if call is None or ("epoch" in call.variables and not caller.in_pass):
                call, kind = caller, Reader
            elif caller.dataset is self and not (caller.is_legacy and has_workers(caller, call)):
                kind = Fit
            readers[caller.adapter] = kind(self, caller, call)
            readers[caller.adapter].open(call)
        return readers[caller.adapter]

    def _read_by_index(self, index: int) -> Read:
        """It loads ahead only while the reads come in order."""
        epoch, is_in_order = self._position.epoch, index in (0, self._last_index, self._last_index + 1)
        self._last_index = index
        return Read(epoch, index, range(index + 1, len(epoch.plan)) if is_in_order else (), "index")

    # Readers without an adapter of Keras

    def _begins_a_look(self, caller: Caller) -> bool:
        """Follow whoever begins a loop, and tell whether it only looks."""
        if caller.callback:
            return True
        self._follow_generator(caller)
        for call in caller.calls() if caller.by_tf_data else ():
            variables = call.variables
            if _fits_dataset(call) and not call.callback:
                if "epoch_iterator" in variables and "epoch" not in variables:  # Keras is building the model.
                    return True
                if self._is_new(variables.get("epoch_iterator") or variables.get("data_handler")):
                    steps = variables.get("steps_per_epoch") or int(variables["x"].cardinality())
                    skip_trained_rounds(self, call, steps == self._measure(self._epoch))
        return False

    def _follow_generator(self, caller: Caller) -> None:
        """Keras peeks at a generator in its own thread, before any callback runs."""
        variables = caller.variables
        if inspect.isgenerator(variables.get("x")) and not caller.callback and self._is_new(variables["x"]):
            refuse_for_stream(self, caller)
            if caller.method == "fit" and "epoch" not in variables:
                skip_trained_rounds(self, caller, variables.get("steps_per_epoch") == self._measure(self._epoch))

    def _doubt_if_read_ahead(self) -> str | None:
        caller = find_caller()
        if not (caller.by_tf_data or (caller.method and not caller.callback)):
            return None
        self._follow_generator(caller)  # It may have begun its loop before it was passed to Keras.
        return (
            "Keras and tf.data read a generator or to_tf_dataset() ahead of training, so a state cannot tell which "
            "batches were trained. Pass the sequence itself, or take the state after seq.on_epoch_end()."
        )

    def _follow_dataloader(self, caller: Caller) -> None:
        if not caller.callback and self._is_new(caller.torch_iterator):
            begin_pass_by_index(self, "A DataLoader", caller)

    def _follow_read_by_index(self, caller: Caller) -> None:
        self._follow_generator(caller)
        self._follow_dataloader(caller)
        position = self._position
        is_spent = position.place.mover is Mover.LOOP
        if caller.wrapper_step == 0 and is_spent and position.loader.settings.training:
            position.start(Mover.LOOP, self._measure, self._follow)
        elif caller.wrapper_step == 1 and not is_spent:  # Its first batch may have been a look.
            begin_pass_by_index(self, "A loop over a wrapper", caller)
        position.note_read()

    def _is_new(self, iterator: Any) -> bool:
        if iterator is None or iterator in self._started.get():
            return False
        self._started.get().add(iterator)
        return True


def to_tf_dataset(sequence: ServingSequence) -> Any:
    import tensorflow as tf

    position, epoch = sequence._position, sequence._epoch

    def resumed_steps() -> int:
        return position.place.step if position.place.mover is Mover.USER else 0

    # The rest of a resumed epoch is shorter than the passes after it.
    length = None if resumed_steps() or epoch.earlier else len(sequence)

    def batches() -> Iterator[Any]:
        skipped = resumed_steps()
        is_short = length is None and (skipped or (position.epoch.earlier and position.place.mover is Mover.USER))
        for call in find_caller().calls():
            if _passes_on(call.variables.get("x"), own_dataset()):
                refuse_for_stream(sequence, call)
            if is_short and _fits_dataset(call) and not call.variables.get("steps_per_epoch"):
                raise ConfigError(
                    "The first pass over this dataset is only the rest of a resumed epoch, and fit would cut every "
                    "later epoch to that length. Pass the sequence itself to fit, or resume with set_epoch."
                )
        for count, batch in enumerate(sequence):
            if not count and length not in (None, remaining := len(sequence) - skipped):
                raise ConfigError(
                    f"This epoch has {remaining} batches, but the dataset was made with {length}: the data has grown "
                    "or shrunk, or was resumed from a state. Call to_tf_dataset() again, or pass the sequence itself."
                )
            yield batch

    def spec(array: Any, other: Any) -> Any:
        array = tf.convert_to_tensor(array)
        sides = [side if side == twin else None for side, twin in zip(array.shape, np.shape(other), strict=True)]
        if sides and not epoch.loader.settings.drop_remainder:
            sides[0] = None
        return tf.TensorSpec(sides, array.dtype)

    first = second = sequence._serve(Read(epoch, 0))
    if epoch.loader.settings.pad_to_multiple:  # Two paddings of one batch show which sides vary.
        second = sequence._serve(Read(padded_further(epoch), 0))
    dataset = tf.data.Dataset.from_generator(batches, output_signature=tf.nest.map_structure(spec, first, second))
    if length is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    own_dataset = weakref.ref(dataset)
    return dataset


def _passes_on(data: Any, dataset: Any) -> bool:
    """Whether `data` is that dataset, or made of it by steps such as `prefetch` that keep its shapes."""
    while data is not dataset and hasattr(data, "_input_dataset"):
        if data.element_spec != data._input_dataset.element_spec:
            return False
        data = data._input_dataset
    return data is dataset


def _fits_dataset(call: Caller) -> bool:
    return call.method == "fit" and isinstance(call.variables.get("x"), sys.modules["tensorflow"].data.Dataset)
