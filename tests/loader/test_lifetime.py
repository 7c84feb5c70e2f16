"""Threads, memory and open files over a long life; forks; Ctrl-C."""

import json
import signal
import subprocess
import threading

import pytest
from processes import output_of, python, wait_until

import seqloader as sl


@pytest.fixture
def manifest(df, tmp_path):
    sl.save_manifest(df, tmp_path / "rows.pkl")
    sl.write_shards(df, tmp_path / "shards", shard_size=5)
    return tmp_path / "rows.pkl"


@pytest.mark.parametrize("ending", ["closed", "collected"])
def test_threads_end_with_the_sequence(make_sequence, df, ending):
    before = set(threading.enumerate())
    sequence = make_sequence(df, 4, threads=3)
    sequence[0]
    started = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("seqloader")]
    assert 1 <= len(started) <= 3
    if ending == "closed":
        sequence.close()
    else:
        del sequence
    wait_until(lambda: not any(thread.is_alive() for thread in started), 10)


@pytest.mark.slow
def test_200_epochs_keep_memory_threads_and_files_flat(manifest):
    script = """
        import json, sys, keras, psutil, seqloader as sl
        df, folder, process = sl.load_manifest(sys.argv[1]), sys.argv[2], psutil.Process()
        settings = {"size": 96, "transform": sl.RandomFlip()}
        train = sl.DataSequence(df, 10, cache="memory", **settings)
        others = [sl.DataSequence(df, 10, **settings), sl.DataSequence(df, 10, cache=folder + "/cache", **settings)]
        validation = sl.TFRecordSequence(folder + "/shards", 10, "val", **settings)
        marks = []

        def after_epoch(epoch, logs):
            for sequence in others:
                list(sequence)
                sequence.on_epoch_end()
            marks.append([process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()])

        model = keras.Sequential([keras.Input((96, 96, 3)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        callback = keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)
        model.fit(train, validation_data=validation, epochs=200, verbose=0, callbacks=[callback])
        print(json.dumps([[max(values) for values in zip(*part)] for part in (marks[20:60], marks[-40:])]))
    """
    early, late = json.loads(output_of(script, manifest, manifest.parent))
    assert late[0] < early[0] + 40  # Leaking one batch an epoch would add 200 MB.
    assert late[1] <= early[1] + 2 and late[2] <= early[2] + 1


@pytest.mark.slow
def test_a_sequence_in_use_works_after_a_fork(manifest):
    script = """
        import multiprocessing, sys, seqloader as sl
        from painted import assert_same
        df, folder = sl.load_manifest(sys.argv[1]), sys.argv[2]
        settings = {"size": 600, "transform": sl.RandomAffine()}
        sequences = [sl.DataSequence(df[:12], 2, cache=cache, **settings) for cache in (None, "memory", folder + "/c")]
        for sequence in [*sequences, sl.TFRecordSequence(folder + "/shards", 2, **settings)]:
            expected = sequence[1]
            sequence[0]  # The fork comes while threads are loading ahead.
            child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(sequence[1], expected))
            child.start()
            child.join(60)
            child.kill()
            assert_same(sequence[1], expected)
            print(child.exitcode)
    """
    assert output_of(script, manifest, manifest.parent).split() == ["0"] * 4


@pytest.mark.slow
def test_a_function_that_runs_at_exit_still_gets_its_batches(manifest):
    script = """
        import atexit, sys, seqloader as sl
        from painted import numbers
        atexit.register(lambda: print(*numbers(sequence[1][0]), *numbers(sequence[9][0])))
        sequence = sl.DataSequence(sl.load_manifest(sys.argv[1]), 2, "val")
        sequence[0]
    """
    assert output_of(script, manifest).split() == ["2", "3", "18", "19"]


@pytest.mark.slow
@pytest.mark.parametrize("use", ["list(sequence)", "Recorder().fit(sequence, verbose=0)"])
def test_ctrl_c_in_mid_epoch_returns_and_the_sequence_still_works(manifest, use):
    script = f"""
        import itertools, signal, sys, time, pandas as pd, seqloader as sl
        from recording import Recorder
        signal.signal(signal.SIGINT, signal.default_int_handler)
        calls = itertools.count()

        def slow(sample, rng):
            if next(calls) == 40:
                print("under way", flush=True)
            time.sleep(0.05)
            return sample

        sequence = sl.DataSequence(pd.concat([sl.load_manifest(sys.argv[1])] * 1000), 4, transform=slow, threads=2)
        try:
            {use}
        except KeyboardInterrupt:
            print(len(sequence[7][0]))
    """
    with python(script, manifest, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == "under way\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == "4\n"  # The epoch itself would take 20 minutes.
        assert child.returncode == 0
