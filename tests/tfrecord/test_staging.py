"""Two programs that write one folder of shards."""

import itertools
import os

import pytest
from painted import epoch_numbers

import seqloader as sl
from seqloader import storage


@pytest.mark.parametrize("rival_rows", [2, 4], ids=["the earlier set's rows", "the same rows"])
@pytest.mark.slow
def test_the_folder_holds_one_whole_set_wherever_a_rival_cuts_in(df, tmp_path, monkeypatch, rival_rows):
    def write(folder, rows):
        sl.write_shards(df[:rows], folder, shard_size=2, progress=False, overwrite=True)

    def interrupted(folder, moment):
        """Lets the rival run before one of the calls to the storage. Returns whether there were so many."""
        calls = itertools.count()

        def cut_into(function):
            def call(*arguments, **keywords):
                if next(calls) == moment:
                    write(folder, rival_rows)
                return function(*arguments, **keywords)

            return call

        with monkeypatch.context() as patch:
            for name in ("write_bytes", "atomic_write", "move", "remove", "list_files"):
                patch.setattr(storage, name, cut_into(getattr(storage, name)))
            try:
                write(folder, 4)
            except sl.ShardError as error:
                refusals.append(str(error))
        return next(calls) > moment

    refusals = []
    for moment in itertools.count():
        folder = tmp_path / str(moment)
        write(folder, 2)
        refusals_before = len(refusals)
        if not interrupted(folder, moment):
            break
        rows = epoch_numbers(sl.TFRecordSequence(folder, mode="val"))
        assert rows in (list(range(rival_rows)), list(range(4)))
        if len(refusals) > refusals_before:
            assert len(rows) == rival_rows
        assert len(os.listdir(folder)) == 1 + len(rows)  # A shard and an index for every two rows.
    assert len(refusals) > 5
    assert all("taken over by another program" in refusal for refusal in refusals)


def test_what_killed_runs_have_left_is_removed(df, tmp_path):
    root = tmp_path / ".seqloader-staging"
    for name in ("0123456789abcdef", "000000000007-0123456789abcdef"):
        (root / name).mkdir(parents=True)
        (root / name / "0.staged").touch()
    (root / "000000000007-0123456789abcdef.claim").touch()
    (root / ".0123.partial").touch()
    sl.write_shards(df[:2], tmp_path)
    assert len(os.listdir(tmp_path)) == 3
