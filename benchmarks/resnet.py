"""ResNet-50 at batch 32 in an eager loop and in a `tf.function` loop: how long does it wait for data?"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import keras
import tensorflow as tf

import seqloader as sl

from .harness import machine, print_table
from .workloads import BATCH_SIZE, find_workloads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64)
    size = parser.parse_args().size
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        workload = next(iter(find_workloads(Path(scratch)).values()))
        df = sl.build_manifest(Path(workload.inputs[0]).parents[3])
        classes = sl.class_names(df)
        label = sl.Label("Class", classes=classes)
        sequence = sl.DataSequence(df, BATCH_SIZE, size=size, targets=label, drop_remainder=True)
        model = keras.applications.ResNet50(weights=None, input_shape=(size, size, 3), classes=len(classes))
        optimizer = keras.optimizers.SGD(1e-3)

        def step(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(
                    keras.losses.sparse_categorical_crossentropy(labels, model(images, training=True))
                )
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            return loss

        rows = []
        for name, train in (("eager", step), ("tf.function", tf.function(step))):
            train(*sequence[0])
            sequence.on_epoch_end()
            training, start = 0.0, time.perf_counter()
            for batch in sequence:
                before = time.perf_counter()
                float(train(*batch))
                training += time.perf_counter() - before
            total = time.perf_counter() - start
            rows.append((name, f"{len(sequence) * BATCH_SIZE / total:.1f}", f"{1 - training / total:.2%}"))
    print_table((f"loop at {size}×{size}", "images/s", "waiting for data"), rows)


if __name__ == "__main__":
    main()
