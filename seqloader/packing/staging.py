"""Publishing a set of shards whole, also when another program writes to the same folder or has been killed.

Object stores have no locks, and a killed run looks like a slow one. So the run that starts later takes the folder
over: it deletes the earlier run's claim and staged files, which leaves that run nothing to publish.
"""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import storage
from ..concurrency import map_in_order
from ..errors import SeqloaderError, ShardError
from ..tfrecord.metadata import INDEX_SUFFIX, METADATA_NAME, SHARD_NAME, Metadata, read_metadata, write_metadata
from .shard import WrittenShard

_ROOT = ".seqloader-staging"
_CLAIM_SUFFIX = ".claim"
_CLAIM = re.compile(r"(\d{12})-[0-9a-f]{16}\.claim")  # The number rises, so a later run's name sorts later.


@contextmanager
def staged(folder: str) -> Iterator[Staging]:
    """A place to write the next set of `folder`. Whatever is not published is removed when the block ends."""
    staging = Staging(folder)
    try:
        staging.claim()
        yield staging
    except (OSError, SeqloaderError):
        if staging.has_lost_claim():  # Its files have vanished, and the error would not say why.
            raise _taken_over(folder) from None
        raise
    finally:
        staging.tidy()


class Staging:
    """One run's staging folder, at `path`, and its claim on the `folder` of the set."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._root = storage.join(folder, _ROOT)
        numbers = [int(match[1]) for match in map(_CLAIM.fullmatch, self._entries()) if match]
        self._name = f"{max(numbers, default=0) + 1:012}-{secrets.token_hex(8)}"
        self._claimed = False
        self.path = storage.join(self._root, self._name)

    def claim(self) -> None:
        """Take the folder over from every earlier run."""
        storage.write_bytes(self.path + _CLAIM_SUFFIX, b"", durable=False)
        self._claimed = True
        self._remove_other_runs()

    def has_lost_claim(self) -> bool:
        """Whether a later run has taken the folder over. False if the storage cannot say."""
        try:
            return self._claimed and not storage.is_file(self.path + _CLAIM_SUFFIX)
        except SeqloaderError:
            return False

    def require_claim(self) -> None:
        """Raise a `ShardError` if a later run has taken the folder over."""
        if not storage.is_file(self.path + _CLAIM_SUFFIX):
            raise _taken_over(self._folder)

    def publish(self, written: list[WrittenShard], metadata: Metadata) -> None:
        """Move the `written` shards into the folder, and last the `metadata` that makes them its set."""

        def move(shard: WrittenShard) -> None:
            for suffix in (INDEX_SUFFIX, ""):
                storage.move(shard.staged_path + suffix, storage.join(self._folder, shard.stored.name + suffix))

        # Staged before the check, so that a takeover after the check deletes it and the last move fails.
        write_metadata(self.path, metadata)
        self.require_claim()
        threads = 1
        if storage.is_url(self._folder):
            threads = storage.REQUESTS
        list(map_in_order(move, written, threads=threads))
        storage.move(storage.join(self.path, METADATA_NAME), storage.join(self._folder, METADATA_NAME))

    def tidy(self) -> None:
        """Remove what is left over. It never raises, since that would hide the first error and the next run tidies."""
        with suppress(SeqloaderError, OSError):
            self._remove_other_runs()
            self._remove_unlisted_shards()
        with suppress(SeqloaderError, OSError):
            self._remove_run(self._name)
            if not storage.is_url(self._root):
                os.rmdir(self._root)  # Fails, as it should, while another run uses it.

    def _entries(self) -> list[str]:
        try:
            if storage.is_url(self._root):
                return [name.split("/")[0] for name in storage.list_files(self._root, recursive=True)]
            return os.listdir(self._root)
        except FileNotFoundError:
            return []
        except SeqloaderError:
            raise
        except OSError:  # Writing the claim fails too, and names the cause.
            return []

    def _remove_other_runs(self) -> None:
        entries = self._entries()
        self.require_claim()
        if any(_CLAIM.fullmatch(entry) and entry > self._name + _CLAIM_SUFFIX for entry in entries):
            raise _taken_over(self._folder)
        for name in {entry.removesuffix(_CLAIM_SUFFIX) for entry in entries} - {self._name}:
            self._remove_run(name)

    def _remove_run(self, name: str) -> None:
        path = storage.join(self._root, name)
        storage.remove(path + _CLAIM_SUFFIX)
        storage.remove(storage.join(path, METADATA_NAME))
        with suppress(SeqloaderError):  # A live run may still be adding files. It removes them itself.
            storage.remove(path, recursive=not storage.is_file(path))

    def _remove_unlisted_shards(self) -> None:
        """After a success these are the earlier set's, and after a failure the new one's."""
        names = storage.list_files(self._folder)
        kept = set()
        if metadata := read_metadata(self._folder):
            kept = {shard.name for shard in metadata.shards}
        if not storage.is_url(self.path):
            os.makedirs(self.path, exist_ok=True)
        for name in names:
            shard = name.removesuffix(INDEX_SUFFIX)
            if SHARD_NAME.fullmatch(shard) and shard not in kept:
                self._discard(storage.join(self._folder, name))

    def _discard(self, path: str) -> None:
        self.require_claim()  # A later run may publish a shard of this very name.
        if storage.is_url(path):
            storage.remove(path)
        else:  # Unlike deleting, this fails once a takeover has removed the staging folder.
            storage.move(path, storage.join(self.path, "discarded"))


def _taken_over(folder: str) -> ShardError:
    cause = "was taken over by another program that writes shards, so this set was not published"
    return ShardError(cause, "Give each program its own folder, or let only one of them write.", path=folder)
