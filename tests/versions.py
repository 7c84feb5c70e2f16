"""What older releases of the libraries lack."""

from importlib.metadata import version

import pytest

TENSORFLOW_HAS_ZSTD = tuple(map(int, version("tensorflow").split(".")[:2])) >= (2, 20)
needs_tensorflows_zstd = pytest.mark.skipif(not TENSORFLOW_HAS_ZSTD, reason="TensorFlow has zstd from 2.20 on")
