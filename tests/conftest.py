import copy
import os
from pathlib import Path

import pytest
from archived import moved_into_archives
from painted import painted_manifest

import seqloader as sl

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Importing it would ask the internet for a newer version.


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SEQLOADER_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SEQLOADER_TEST_DATA does not name the folder of real test data")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def private_user_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SEQLOADER_CACHE_DIR", str(tmp_path_factory.mktemp("user-cache")))


@pytest.fixture(params=["files", "archives", "cells", "read", "memory cache", "disk cache", "shards"])
def make_sequence(request, tmp_path_factory):
    """Makes a sequence over each kind of source, from the arguments of DataSequence."""

    def make(df, *arguments, **keywords):
        folder = tmp_path_factory.mktemp("source")
        if request.param == "shards":
            fields = pictures_in(
                keywords.get("inputs", sl.Image("Model")),
                keywords.get("targets", sl.Image("Wireframe", "grayscale")),
                keywords.get("weights"),
            )
            settings = {name: keywords[name] for name in ("size", "fit") if name in keywords}
            sl.write_shards(df, folder, fields=fields or [sl.Image("Model")], shard_size=7, codec="zstd", **settings)
            return sl.TFRecordSequence(folder, *arguments, **keywords)
        if request.param == "archives":
            return sl.DataSequence(moved_into_archives(df, folder), *arguments, **keywords)
        if request.param == "cells":
            from in_cells import InCells  # It imports Keras, which the tests of the cursors do without.

            return InCells(df, *arguments, **keywords)
        if request.param == "read":
            defaults = {"inputs": sl.Image("Model"), "targets": sl.Image("Wireframe", "grayscale"), "weights": None}
            fields = {role: with_read(keywords.get(role, default)) for role, default in defaults.items()}
            return sl.DataSequence(df, *arguments, **{**keywords, **fields})
        cache = {"files": None, "memory cache": "memory", "disk cache": folder}[request.param]
        return sl.DataSequence(df, *arguments, cache=cache, **keywords)

    make.source = request.param
    return make


def file_bytes(path):
    return Path(path).read_bytes()


def with_read(structure):
    """The same fields, with pictures that read their files themselves."""
    if isinstance(structure, dict):
        return {key: with_read(item) for key, item in structure.items()}
    if isinstance(structure, tuple | list):
        return tuple(map(with_read, structure))
    if isinstance(structure, sl.Image | sl.Mask):
        structure = copy.copy(structure)
        structure.read = file_bytes
    return structure


def pictures_in(*structures):
    found = []
    for item in structures:
        if isinstance(item, dict | tuple | list):
            found += pictures_in(*(item.values() if isinstance(item, dict) else item))
        elif isinstance(item, sl.Image | sl.Mask):
            found.append(item)
    return found


@pytest.fixture(scope="session")
def painted_rows(tmp_path_factory):
    return painted_manifest(tmp_path_factory.mktemp("painted"), 48)


@pytest.fixture
def df(painted_rows):
    """48 painted rows in 4 classes. The files are shared between tests, so leave them unchanged."""
    return painted_rows.copy()


@pytest.fixture(scope="module")
def compiled():
    from recording import Recorder  # It imports Keras, which most tests do without.

    return Recorder()


@pytest.fixture
def model(compiled):
    """Shared by the tests whose inputs are plain pictures, since tracing a new one takes longer than its steps."""
    compiled.forget()
    return compiled
