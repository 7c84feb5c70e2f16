import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SEQLOADER_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SEQLOADER_TEST_DATA does not name the folder of real test data")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def private_user_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SEQLOADER_CACHE_DIR", str(tmp_path_factory.mktemp("user-cache")))
