"""What differs between systems: Windows' file times and renames, which are mocked, file modes and file URIs."""

import os
import stat

import numpy as np
import pandas as pd
import pytest
from archived import write_archive
from painted import assert_same, save

import seqloader as sl
from seqloader import storage

PIXELS = np.full((4, 4, 3), 9, np.uint8)


class WithTimeOfCreation:
    """From Python 3.12, Windows gives this as ctime for a path, but the time of the last change for an open file."""

    st_ctime_ns = 1

    def __init__(self, status):
        self._status = status

    def __getattr__(self, name):
        return getattr(self._status, name)


@pytest.mark.parametrize("kind", ["tar", "deflated"])
def test_an_archive_is_listed_once_where_stat_and_fstat_differ(tmp_path, monkeypatch, kind):
    archive = str(write_archive(tmp_path, kind, {"a": b"ABC"}))
    real_stat, listing, listings = os.stat, storage.archives.Archive, []
    monkeypatch.setattr(os, "stat", lambda *given, **named: WithTimeOfCreation(real_stat(*given, **named)))
    monkeypatch.setattr(storage.archives, "Archive", lambda *given: listings.append(1) or listing(*given))
    assert storage.list_files(archive) == ["a"]
    assert storage.read_bytes(f"{archive}/a", 9) == b"ABC"
    assert storage.info(f"{archive}/a").size == 3
    assert storage.read_range(f"{archive}/a", 1, 1) == b"B"
    assert len(listings) == 1


def test_a_refused_rename_is_tried_again_and_loses_nothing(tmp_path, monkeypatch):
    path, replace, refusals = str(tmp_path / "a"), os.replace, [1, 1]

    def while_a_scanner_reads(source, destination):
        if refusals and refusals.pop():
            raise PermissionError(13, "Access is denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", while_a_scanner_reads)
    monkeypatch.setattr("seqloader.storage.access._LOCAL_PAUSES", (0, 0, 0))
    storage.write_bytes(path, b"first")
    refusals += [1] * 9
    with pytest.raises(sl.StorageError, match="Access is denied"):
        storage.write_bytes(path, b"second")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a": b"first"}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    path = tmp_path / "rows.csv"
    path.touch()
    path.chmod(mode)
    with storage.atomic_write(str(path)) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(path.stat().st_mode) == mode
    (tmp_path / "staged").touch()
    storage.move(str(tmp_path / "staged"), str(path))
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize("name", ["Angle 1.png", "#10?.png", "a%20b.png", "螺帽.png"])
def test_a_file_uri_names_its_file(tmp_path, name):
    save(tmp_path / name, PIXELS)
    uri = (tmp_path / name).as_uri()
    np.testing.assert_array_equal(sl.load_image(uri.replace("//", "//localhost", 1), dtype="uint8"), PIXELS)
    by_uri, by_path = (
        list(sl.DataSequence(pd.DataFrame({"Model": [cell]}), targets=None, cache="memory"))
        for cell in (uri, str(tmp_path / name))
    )
    assert_same(by_uri, by_path)
