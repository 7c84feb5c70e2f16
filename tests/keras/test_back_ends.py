"""Keras's other back ends, and training in several real processes."""

import json
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from processes import free_port, output_of, python, running

import seqloader as sl

pytestmark = pytest.mark.slow


def needs(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"{module} is not installed")


@pytest.fixture
def manifest(df, tmp_path):
    sl.save_manifest(df[:43], tmp_path / "rows.pkl")
    return tmp_path / "rows.pkl"


def two_workers(script, *arguments, back_end="tensorflow"):
    """What each worker printed last, as JSON. The arguments are followed by two free ports and the rank."""
    ports = free_port(), free_port()
    environment = {"KERAS_BACKEND": back_end, "GLOO_SOCKET_IFNAME": "lo"}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                python(script, *arguments, *ports, rank, environment=environment, stdout=subprocess.PIPE)
            )
            for rank in range(2)
        ]
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0]
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def assert_trained_together(results):
    (first_epochs, first_weights), (second_epochs, second_weights) = results
    for first, second in zip(first_epochs, second_epochs, strict=True):
        assert len(first) == len(second) == 21
        assert len(set(first + second)) == 42
    assert first_epochs[0] != first_epochs[1]
    assert first_weights == second_weights
    assert np.abs(first_weights).max() > 0.01


@pytest.mark.parametrize("back_end", [pytest.param(name, marks=needs(name)) for name in ("jax", "torch")])
def test_fit_evaluate_and_predict_on(back_end):
    files = sorted(Path(__file__).parent.glob("test_fit*.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", *files]
    with running(command, {"KERAS_BACKEND": back_end}, stdout=subprocess.PIPE) as child:
        output = child.communicate()[0]
    assert child.returncode == 0, output


def test_multi_worker_mirrored_strategy(manifest):
    script = """
        import json, os, sys
        manifest, *ports, rank = sys.argv[1:]
        cluster = {"worker": [f"localhost:{port}" for port in ports]}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": int(rank)}})
        import keras, tensorflow as tf, seqloader as sl
        from painted import numbers
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with strategy.scope():
            model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Dense(1, kernel_initializer="zeros")])
            optimizer = keras.optimizers.SGD(0.1)
        sequence = sl.DataSequence(sl.load_manifest(manifest), 4, shard=(int(rank), 2), seed=0)
        dataset = strategy.distribute_datasets_from_function(lambda context: sequence.to_tf_dataset())

        @tf.function
        def step(renders, wireframes):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(renders) - wireframes) ** 2) / 2
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            return renders

        epochs = [[n for batch in dataset for n in numbers(strategy.run(step, batch))] for _ in range(2)]
        print(json.dumps([epochs, model.get_weights()[0].tolist()]))
    """
    assert_trained_together(two_workers(script, manifest))


@needs("torch")
def test_pytorch_distributed_data_parallel(manifest):
    script = """
        import json, sys, torch, keras, seqloader as sl
        from painted import numbers
        manifest, port, _, rank = sys.argv[1:]
        torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=int(rank), world_size=2)
        model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Dense(1, kernel_initializer="zeros")])
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(parallel.parameters(), 0.1)
        sequence, epochs = sl.DataSequence(sl.load_manifest(manifest), 4, shard=(int(rank), 2), seed=0), []
        for epoch in range(2):
            sequence.set_epoch(epoch)
            epochs.append([])
            for renders, wireframes in sequence:
                optimizer.zero_grad()
                ((parallel(torch.from_numpy(renders)) - torch.from_numpy(wireframes)) ** 2).mean().backward()
                optimizer.step()
                epochs[-1] += numbers(renders)
        print(json.dumps([epochs, model.get_weights()[0].tolist()]))
        torch.distributed.destroy_process_group()
    """
    assert_trained_together(two_workers(script, manifest, back_end="torch"))


@needs("jax")
def test_keras_distribution_never_shards_twice(manifest):
    script = """
        import json, sys, jax
        manifest, port, _, rank = sys.argv[1:]
        jax.distributed.initialize(f"127.0.0.1:{port}", 2, int(rank), cluster_detection_method="deactivate")
        import keras, seqloader as sl
        from recording import Recorder
        df = sl.load_manifest(manifest)[:40]

        def outcome(auto_shard, **keywords):
            keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=auto_shard))
            try:
                return Recorder().fit_epochs(sl.DataSequence(df, 4, **keywords), epochs=2)
            except sl.ConfigError as error:
                return str(error)

        ours = {"shard": (int(rank), 2), "seed": 0}
        print(json.dumps([outcome(True, **ours), outcome(True), outcome(True, seed=0), outcome(False, **ours)]))
    """
    for twice, unseeded, *runs in two_workers(script, manifest, back_end="jax"):
        assert "auto_shard_dataset=False" in twice
        assert "same seed=" in unseeded
        for first, second in runs:  # The model sees the batches of both processes joined.
            assert sorted(first) == sorted(second) == list(range(40))
            assert first != second


def test_mirrored_strategy_through_fit(manifest):
    script = """
        import json, sys, tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        import keras, seqloader as sl
        from painted import numbers
        seen, epochs = [], []

        class Watcher(keras.Sequential):
            def train_step(self, batch):
                tf.numpy_function(lambda images: seen.extend(numbers(images)), [batch[0]], [])
                return super().train_step(batch)

        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = Watcher([keras.Input((8, 8, 3)), keras.layers.Dense(1)])
            model.compile("sgd", "mse")
        mark = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: (epochs.append(seen[:]), seen.clear()))
        sequence = sl.DataSequence(sl.load_manifest(sys.argv[1]), 8)
        sequence.indexes = range(16)
        model.fit(sequence, verbose=0, callbacks=[mark])
        model.fit(sequence, epochs=2, verbose=0, callbacks=[mark])
        try:
            model.fit(sl.DataSequence(sequence.df[:9], 8), verbose=0)
        except sl.ConfigError as error:
            print(json.dumps([*epochs, str(error)]))
    """
    chosen, first, second, empty_replica = json.loads(output_of(script, manifest))
    assert "drop_remainder=True" in empty_replica
    assert sorted(chosen) == list(range(16))
    assert sorted(first) == sorted(second) == list(range(43))
    assert first != second


@needs("jax")
def test_a_last_batch_that_does_not_divide_among_devices_is_refused(manifest):
    script = """
        import os, sys
        os.environ.update(KERAS_BACKEND="jax", XLA_FLAGS="--xla_force_host_platform_device_count=2")
        import keras, seqloader as sl
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        model, df = keras.Sequential([keras.layers.Dense(1)]), sl.load_manifest(sys.argv[1])
        model.compile("sgd", "mse")
        model.fit(sl.DataSequence(df, 8, drop_remainder=True), verbose=0)
        for method in (model.fit, model.evaluate):
            try:
                method(sl.DataSequence(df, 8), verbose=0)
            except sl.ConfigError as error:
                print(error)
    """
    assert output_of(script, manifest).count("drop_remainder=True") == 2
