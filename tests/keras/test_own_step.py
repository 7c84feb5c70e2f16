"""The weights that Keras's own step gets."""

from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest

import seqloader as sl

SIDES, ERRORS = np.array([4, 16, 8, 6]), np.array([0.2, 0.4, 0.6, 1.0])


@pytest.fixture
def mixed():
    """Black inputs, so that the error of each row is the level of its target."""
    black = [np.zeros((side, side + 1), np.uint8) for side in SIDES]
    targets = [pixels + round(255 * error) for pixels, error in zip(black, ERRORS, strict=True)]
    masks = [pixels + number for number, pixels in enumerate(black)]
    return pd.DataFrame({"Model": black, "Wireframe": targets, "Mask": masks, "Weight": [0.0, 1, 2, 3]})


def model_of(loss="mae", kind=keras.Model, outputs=lambda picture: picture):
    photo = keras.Input((None, None, 3))
    model = kind(photo, outputs(keras.layers.Conv2D(1, 1)(photo)))
    model.compile(keras.optimizers.SGD(0.0), loss, jit_compile=False)
    return model


class Wrapper(keras.utils.Sequence):
    def __init__(self, inner, change=lambda batch: batch, **keywords):
        super().__init__(**keywords)
        self.inner, self.change = inner, change

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.change(self.inner[index])

    def on_epoch_end(self):
        self.inner.on_epoch_end()


class OwnLength(Wrapper):
    def __len__(self):
        return 2


def generator(sequence):
    yield from sequence


def prefetched(sequence):
    return sequence.to_tf_dataset().prefetch(1)


def mean_of_each_picture(target, prediction):
    return keras.ops.mean(keras.ops.abs(target - prediction), axis=(1, 2, 3))


@pytest.mark.parametrize(
    ("fields", "loss", "expected"),
    [
        ({"targets": sl.Mask("Mask")}, "mae", 1.5),
        ({"weights": sl.Values("Weight", shape=(1, 1))}, "mae", (ERRORS * np.arange(4)).mean()),
        ({"weights": sl.Mask("Mask")}, "mae", (ERRORS * np.arange(4)).mean()),
        ({}, mean_of_each_picture, ERRORS.mean()),
    ],
    ids=["mask", "row weights", "map of weights", "loss for each picture"],
)
def test_padding_does_not_count_at_native_size(mixed, fields, loss, expected):
    val = sl.DataSequence(mixed, 2, "val", size="native", **fields)
    assert model_of(loss).evaluate(val, verbose=0) == pytest.approx(expected, rel=1e-4)
    assert len(val[0]) == 2 + ("weights" in fields)


def test_padding_does_not_count_in_training_or_validation(mixed):
    train, val = (sl.DataSequence(mixed, 2, mode, size="native", seed=0) for mode in ("train", "val"))
    history = model_of().fit(train, validation_data=val, verbose=0).history
    assert [*history["loss"], *history["val_loss"]] == pytest.approx([ERRORS.mean()] * 2, rel=1e-4)


def test_padding_does_not_count_behind_a_wrapper(mixed):
    def scale_inputs(batch):
        inputs, targets = batch
        return inputs * 2, targets

    train, val = (Wrapper(sl.DataSequence(mixed, 2, mode, size="native"), scale_inputs) for mode in ("train", "val"))
    history = model_of().fit(train, validation_data=val, verbose=0).history
    assert [*history["loss"], *history["val_loss"]] == pytest.approx([ERRORS.mean()] * 2, rel=1e-4)


def flipped(sequence):
    return Wrapper(sequence, lambda batch: tuple(np.flip(part, 1).copy() for part in batch))


@pytest.mark.parametrize("hide", [flipped, OwnLength, partial(Wrapper, workers=2), generator, prefetched])
def test_padding_that_would_count_is_refused_with_a_remedy(mixed, hide):
    with pytest.raises(Exception, match=r"would count the padding.*batch_size=1"):
        model_of().fit(hide(sl.DataSequence(mixed, 2, size="native")), shuffle=False, verbose=0)
    loss = model_of().evaluate(hide(sl.DataSequence(mixed[:2], 1, "val", size="native")), verbose=0)
    assert loss == pytest.approx(ERRORS[:2].mean())


def test_a_weight_for_each_row_does_not_hide_the_padding_of_changed_targets(mixed):
    sequence = sl.DataSequence(mixed, 2, size="native", weights=sl.Values("Weight", shape=(1, 1)))
    with pytest.raises(sl.ConfigError, match="would count the padding"):
        model_of().fit(flipped(sequence), verbose=0)


@pytest.mark.parametrize("hide", [Wrapper, generator, prefetched])
def test_a_weight_for_each_row_is_refused_through_any_reader(mixed, hide):
    sequence = sl.DataSequence(mixed, 4, size=4, weights=sl.Values("Weight"))
    with pytest.raises(Exception, match=r"shape=\(1, 1\)"):
        model_of().fit(hide(sequence), shuffle=False, verbose=0)


def test_a_wrapper_may_shape_the_weights_itself(mixed):
    sequence = sl.DataSequence(mixed, 4, "val", size=4, weights=sl.Values("Weight"))
    wrapper = Wrapper(sequence, lambda batch: (*batch[:2], batch[2].reshape(-1, 1, 1)))
    assert model_of().evaluate(wrapper, verbose=0) == pytest.approx((ERRORS * np.arange(4)).mean())


def test_each_of_several_targets_gets_its_weights(mixed):
    def outputs(picture):
        return [keras.layers.GlobalAveragePooling2D(name="row")(picture), keras.layers.Identity(name="lines")(picture)]

    targets = {"lines": sl.Image("Wireframe", "grayscale"), "row": sl.Values("Weight")}
    sequence = sl.DataSequence(mixed, 2, "val", size="native", targets=targets)
    loss = model_of(["mae", "mae"], outputs=outputs).evaluate(sequence, verbose=0, return_dict=True)["loss"]
    assert loss == pytest.approx(ERRORS.mean() + 1.5)


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="its steps take a state")
def test_a_custom_step_gets_the_batch_as_it_is(mixed):
    seen = set()

    class Custom(keras.Model):
        def train_step(self, batch):
            seen.add(tuple(len(part.shape) for part in batch))
            return {"loss": 0.0}

    model = model_of(kind=Custom)
    model.fit(sl.DataSequence(mixed, 2, size="native"), verbose=0)
    model.fit(sl.DataSequence(mixed, 2, size=4, weights=sl.Values("Weight")), verbose=0)
    assert seen == {(4, 4), (4, 4, 1)}


def test_a_weight_for_each_row_of_a_picture_needs_a_shape(mixed):
    def sequence(shape):
        return sl.DataSequence(mixed, 4, "val", size=4, weights=sl.Values("Weight", shape=shape))

    with pytest.raises(sl.ConfigError, match=r"shape=\(1, 1\)"):
        model_of().fit(sequence(None), verbose=0)
    for shape, loss in [((1, 1), "mae"), (1, mean_of_each_picture)]:
        assert model_of(loss).evaluate(sequence(shape), verbose=0) == pytest.approx((ERRORS * np.arange(4)).mean())
