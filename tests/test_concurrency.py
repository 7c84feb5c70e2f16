"""Counting cores."""

import builtins
import io
import os

import joblib  # noqa: F401 (imported before the test replaces `open`)
import pytest

from seqloader.concurrency import usable_cores

V1 = {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "250000\n", "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}
V2 = {"/sys/fs/cgroup/cpu.max": "250000 100000\n"}


@pytest.mark.parametrize(("files", "cores"), [(V1, 3), (V2, 3), ({}, 48)], ids=["v1", "v2", "no quota"])
def test_a_containers_quota_counts(monkeypatch, files, cores):
    with monkeypatch.context() as host:
        host.delenv("LOKY_MAX_CPU_COUNT", raising=False)
        host.setattr(os, "cpu_count", lambda: 48)
        host.setattr(os, "sched_getaffinity", lambda _: set(range(48)), raising=False)
        host.setattr(os.path, "exists", files.__contains__)
        host.setattr(builtins, "open", lambda path: io.StringIO(files[path]))
        counted = usable_cores()
    assert counted == cores
