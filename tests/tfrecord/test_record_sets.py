"""Many record sets in one process."""

import gzip
import zlib

import numpy as np
import psutil
import pytest

from seqloader.tfrecord.example import INT64, Feature, serialize_example
from seqloader.tfrecord.framing import frame
from seqloader.tfrecord.records import RecordSet

resource = pytest.importorskip("resource")


@pytest.mark.slow
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress], ids=["plain", "gzip", "zlib"])
def test_sixteen_sets_of_many_shards_stay_within_a_low_limit_of_open_files(tmp_path, compress):
    for number in range(40):
        record = frame(serialize_example({"id": Feature(INT64, [number])}))
        (tmp_path / f"part-{number}").write_bytes(compress(record))
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 200, before[1]))
    try:
        sets = [RecordSet(tmp_path) for _ in range(16)]
        for records in sets * 2:
            examples = records.examples(np.arange(40))
            assert [example["id"].values[0] for example in examples] == list(range(40))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
