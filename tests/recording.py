"""A real Keras model that records which rows reach it, on any back end."""

import keras
import numpy as np

import seqloader as sl

_CAPACITY = 1024


class Recorder(keras.Model):
    """Keeps the number of each painted image that it trains on, in a weight, so that it works in any graph.

    With inputs `(images, noise)` it also keeps the first value of each sample's noise.
    """

    def __init__(self, steps_per_execution=1):
        super().__init__()
        self.seen = self.add_weight(shape=(_CAPACITY, 2), initializer="zeros", trainable=False)
        self.count = self.add_weight(shape=(), initializer="zeros", dtype="int32", trainable=False)
        self.gain = self.add_weight(shape=(), initializer="ones")
        self.compile("sgd", "mse", jit_compile=False, steps_per_execution=steps_per_execution)

    def call(self, inputs, training=False):
        images, noise = inputs if isinstance(inputs, tuple | list) else (inputs, inputs[:, 0, 0] * 0)
        if training:
            facts = keras.ops.stack([keras.ops.round(images[:, 0, 0, 0] * 255), noise[:, 0]], axis=1)
            self.seen.assign(keras.ops.slice_update(self.seen.value, [self.count.value, self.count.value * 0], facts))
            self.count.assign(self.count + keras.ops.shape(images)[0])
        return images[..., :1] * self.gain

    def forget(self):
        self.count.assign(0)

    def facts(self):
        return keras.ops.convert_to_numpy(self.seen)[: int(keras.ops.convert_to_numpy(self.count))]

    def ids(self):
        return self.facts()[:, 0].astype(int).tolist()

    def fit_epochs(self, sequence, callbacks=(), **keywords):
        """The ids that each of Keras's epochs trained on."""
        ends = [len(self.ids())]
        mark = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(len(self.ids())))
        self.fit(sequence, verbose=0, callbacks=[mark, *callbacks], **keywords)
        return [part.tolist() for part in np.split(np.array(self.ids()), ends)[1:-1]]


class AfterEachBatch(keras.callbacks.Callback):
    """Calls `action(steps so far)`. Unlike a LambdaCallback, Keras never runs it in the background."""

    def __init__(self, action):
        super().__init__()
        self.action, self.steps = action, 0

    def on_train_batch_end(self, batch, logs=None):
        assert self.model  # On JAX this gives the model its weights back, which an old Keras forgets after an error.
        self.steps += 1
        self.action(self.steps)


def after_each_epoch(action):
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: action(epoch))


def planned(df, epoch, **keywords):
    """The rows of that epoch under seed 0."""
    sequence = sl.DataSequence(df, seed=0, **keywords)
    sequence.set_epoch(epoch)
    return sequence.indexes.tolist()
