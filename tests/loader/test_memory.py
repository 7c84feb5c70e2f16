"""What a sequence holds while it works and while it is idle."""

import gc
import json
import platform
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from painted import save
from processes import output_of, wait_until

import seqloader as sl


@pytest.fixture
def traced_bytes(df):
    """Close a sequence before the test ends: tracemalloc can crash if it stops while another thread allocates."""
    with sl.DataSequence(df, 1) as sequence:  # Imports and compiling take minutes while memory is traced.
        sequence[0]
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def repeated(folder, rows, side):
    return pd.DataFrame({"Model": [save(folder / "flat.png", np.zeros((side, side, 3), np.uint8))] * rows})


def loop(sequence):
    for _ in sequence:
        pass
    sequence.on_epoch_end()


def by_index(sequence):
    for index in range(len(sequence)):
        sequence[index]


@pytest.mark.parametrize("read", [loop, by_index])
def test_an_idle_sequence_lets_go_of_its_batches(tmp_path, traced_bytes, read):
    batch_bytes = 8 * 256 * 256 * 12
    with sl.DataSequence(repeated(tmp_path, 64, 256), 8, targets=None) as sequence:
        read(sequence)
        wait_until(lambda: gc.collect() >= 0 and traced_bytes() < batch_bytes, 10)
        assert sequence[0][0].nbytes == batch_bytes


def test_a_batch_that_is_held_outlives_the_spare_memory(tmp_path):
    sequence = sl.DataSequence(repeated(tmp_path, 4, 128), 2, inputs=sl.Noise(100_000), targets=None)
    (held,) = sequence[0]
    copy = held.copy()
    sequence.close()
    loop(sequence)
    np.testing.assert_array_equal(held, copy)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [2, 8])
def test_batches_of_512_mb_peak_below_four(tmp_path, traced_bytes, threads):
    df, transformed = repeated(tmp_path, 5 * 43, 1024), threading.Semaphore(0)

    def count(sample, rng):
        transformed.release()
        return sample

    with sl.DataSequence(df, 43, targets=None, threads=threads, transform=count) as sequence:
        for number, (batch,) in enumerate(sequence):
            for _ in range({0: 2 * 43, 4: 0}.get(number, 43)):  # Until the next batch is loaded too.
                assert transformed.acquire(timeout=60)
            batch_bytes = batch.nbytes
    assert batch_bytes > 512 << 20
    assert tracemalloc.get_traced_memory()[1] < 3.5 * batch_bytes


@pytest.mark.filterwarnings("ignore:.*takes its place")
def test_replacing_a_row_makes_no_array_as_long_as_the_manifest(tmp_path, traced_bytes):
    rows, good = 400_000, repeated(tmp_path, 1, 2).Model[0]
    df = pd.DataFrame({"Model": pd.Series(["gone.png", good]).take(np.arange(rows) % 2).array})
    settings = {"threads": 1, "max_queue_size": 0}  # A second thread could start late, and reserve its memory then.
    sequence = sl.DataSequence(df, 16, targets=None, on_error="replace", max_bad_rows=rows, seed=0, **settings)
    sequence[0]
    before = traced_bytes()
    tracemalloc.reset_peak()
    sequence[1]
    sequence.close()
    assert tracemalloc.get_traced_memory()[1] - before < rows
    assert len(sequence.replaced) == 1


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc trims its heaps in that way")
def test_loader_threads_keep_their_working_memory_under_fit(tmp_path):
    script = """
        import json, resource, sys, keras, pandas as pd, seqloader as sl
        from seqloader.loader import prefetch
        model = keras.Sequential([keras.Input((256, 256, 3)), keras.layers.GlobalAveragePooling2D()])
        model.compile("sgd", "mse")

        def page_faults_a_sample():
            faults = []

            def note(sample, rng):
                faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
                return sample

            df = pd.DataFrame({"Model": [sys.argv[1]] * 400})
            options = {"size": 256, "targets": sl.Noise(3), "transform": note, "threads": 1}
            model.fit(sl.DataSequence(df, 4, **options), verbose=0)
            return (faults[-1] - faults[-201]) / 200

        reserved = page_faults_a_sample()
        prefetch.reserve_working_memory = lambda: None
        print(json.dumps([reserved, page_faults_a_sample()]))
    """
    reserved, unreserved = json.loads(output_of(script, repeated(tmp_path, 1, 512).Model[0]))
    assert reserved < unreserved / 4
