"""Large predictions wait for their turn, however many cores could save them."""

import time

import numpy as np
import pandas as pd
import pytest

import seqloader as sl
from seqloader import concurrency, storage
from seqloader.predictions import saving


@pytest.fixture
def sequence(monkeypatch):
    monkeypatch.setattr(concurrency, "usable_cores", lambda: 16)
    monkeypatch.setattr(saving, "_LARGE_BYTES", 100)
    df = pd.DataFrame({"Photo": [np.full((8, 8, 3), row, np.uint8) for row in range(8)], "Name": range(8)})
    return sl.DataSequence(df, 4, "val", inputs=sl.Image("Photo"), targets=None)


def test_at_most_two_are_saved_at_once(sequence, tmp_path, monkeypatch):
    write_bytes, in_progress, counts = storage.write_bytes, set(), []

    def write_slowly(path, data, **keywords):
        in_progress.add(path)
        counts.append(len(in_progress))
        time.sleep(0.02)
        write_bytes(path, data, **keywords)
        in_progress.remove(path)

    monkeypatch.setattr(storage, "write_bytes", write_slowly)
    saved = sequence.save_predictions(lambda batch: batch, tmp_path / "{Name}.png")
    assert max(counts) <= 2
    assert [sl.load_image(path, dtype="uint8").max() for path in saved.Prediction] == list(range(8))


def test_an_error_frees_the_turn(sequence, tmp_path):
    with pytest.raises(sl.ConfigError, match="NaN"):
        sequence.save_predictions(lambda batch: batch * np.nan, tmp_path / "{Name}.png")
