"""Publishing a set of shards whole, also when another program writes to the same folder or has been killed.

Object stores have no locks, and a killed run looks like a slow one. So the run that starts later takes the folder
over: it deletes the earlier run's claim and staged files, which leaves that run nothing to publish.
"""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import storage
from ..concurrency import map_in_order
from ..errors import SeqloaderError, ShardError
from .metadata import INDEX_SUFFIX, METADATA_NAME, SHARD_NAME, Metadata, read_metadata, write_metadata

_CLAIM_SUFFIX = ".claim"
_CLAIM = re.compile(r"(\d{12})-[0-9a-f]{16}\.claim")  # The number rises, so a later run's name sorts later.


class Staging:
    """One run's staging folder, and its claim on the `folder` of the set."""

    def __init__(self, folder: str) -> None:
        self._folder, self._root = folder, storage.join(folder, ".seqloader-staging")
        numbers = [int(match[1]) for match in map(_CLAIM.fullmatch, self._entries()) if match]
        self._name = f"{max(numbers, default=0) + 1:012}-{secrets.token_hex(8)}"
        self._path = storage.join(self._root, self._name)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Take the folder over from every earlier run. Whatever is not published is removed when the block ends."""
        storage.write_bytes(self._path + _CLAIM_SUFFIX, b"", durable=False)
        try:
            self._remove_other_runs()
            yield
        except (OSError, SeqloaderError):
            with suppress(OSError):  # After a takeover its files have vanished, and the error would not say why.
                self.require_claim()
            raise
        finally:  # An error here would hide the first one, and the next run tidies up anyway.
            with suppress(SeqloaderError, OSError):
                self._remove_other_runs()
                self._remove_unlisted_shards()
            with suppress(SeqloaderError, OSError):
                self._remove_run(self._name)
                if not storage.is_url(self._root):
                    os.rmdir(self._root)  # Fails, as it should, while another run uses it.

    def require_claim(self, later_run: bool = False) -> None:
        if later_run or not storage.is_file(self._path + _CLAIM_SUFFIX):
            cause = "was taken over by another program that writes shards, so this set was not published"
            remedy = "Give each program its own folder, or let only one of them write."
            raise ShardError(cause, remedy, path=self._folder) from None

    def shard_path(self, number: int) -> str:
        return storage.join(self._path, f"{number}.staged")

    def publish(self, metadata: Metadata) -> None:
        """Move the shards and their indexes into the folder, and last the `metadata` that makes them its set."""

        def move(number: int) -> None:
            destination = storage.join(self._folder, metadata.shards[number].name)
            for suffix in (INDEX_SUFFIX, ""):
                storage.move(self.shard_path(number) + suffix, destination + suffix)

        # Staged before the check, so that a takeover after the check deletes it and the last move fails.
        write_metadata(self._path, metadata)
        self.require_claim()
        threads = storage.REQUESTS if storage.is_url(self._folder) else 1
        list(map_in_order(move, range(len(metadata.shards)), threads=threads))
        storage.move(storage.join(self._path, METADATA_NAME), storage.join(self._folder, METADATA_NAME))

    def _entries(self) -> list[str]:
        if storage.is_url(self._root):
            with suppress(FileNotFoundError):
                return [name.split("/")[0] for name in storage.list_files(self._root, recursive=True)]
        else:
            with suppress(OSError):  # Writing the claim fails too, and names the cause.
                return os.listdir(self._root)
        return []

    def _remove_other_runs(self) -> None:
        entries = self._entries()
        self.require_claim(any(_CLAIM.fullmatch(entry) and entry > self._name + _CLAIM_SUFFIX for entry in entries))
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
        names, metadata = storage.list_files(self._folder), read_metadata(self._folder)
        kept = {shard.name for shard in metadata.shards} if metadata else set()
        if not storage.is_url(self._path):
            os.makedirs(self._path, exist_ok=True)
        for name in names:
            shard, path = name.removesuffix(INDEX_SUFFIX), storage.join(self._folder, name)
            if SHARD_NAME.fullmatch(shard) and shard not in kept:
                self.require_claim()  # A later run may publish a shard of this very name.
                if storage.is_url(path):
                    storage.remove(path)
                else:  # Unlike deleting, this fails once a takeover has removed the staging folder.
                    storage.move(path, storage.join(self._path, "discarded"))
