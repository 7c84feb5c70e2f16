"""Warnings for readers that go by index, such as PyTorch's DataLoader, where they repeat rows."""

from __future__ import annotations

from ..loader import Loader
from ..loader.cursor import Progress


class IndexWatch:
    """Notes which batches of the current epoch have been read by index."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._progress: Progress | None = None
        self._seen: set[int] = set()
        self._dataloader_started = False

    def _follow_epoch(self) -> None:
        if self._progress is not self._loader.progress:
            self._progress, self._seen, self._dataloader_started = self._loader.progress, set(), False

    def note_dataloader(self) -> None:
        """A DataLoader starts a pass. If it has workers, this process sees nothing else of it."""
        self._follow_epoch()
        self._dataloader_started = self._loader.progress.started = True

    def note_read(self, index: int, by_dataloader: bool) -> None:
        self._follow_epoch()
        loader = self._loader
        was_trained = index < loader.progress.resume_at
        if not loader.planner.training or not (by_dataloader or was_trained):
            return
        if by_dataloader and index in self._seen:
            loader.warn_once(
                "dataloader",
                "The DataLoader is reading a batch again in the same epoch. Call seq.set_epoch(epoch) before each "
                "pass, and do not pass persistent_workers=True: such workers keep the epoch that they started with.",
            )
        self._seen.add(index)
        if was_trained and (by_dataloader or len(self._seen) > 1):  # One batch is only a look.
            loader.warn_once(
                "resume by index",
                "Reading by index, as a DataLoader does, repeats the batches that came before the resume. "
                "Loop over the sequence itself: for batch in seq.",
            )

    def check_state(self) -> None:
        """Warn if a DataLoader's reads are unknown here, or were not in order."""
        self._follow_epoch()
        position = self._loader.progress.position
        if self._dataloader_started and (position == 0 or position < len(self._seen)):
            self._loader.warn_once(
                "dataloader state",
                "This state does not know which batches the DataLoader has read, so a resume repeats some. "
                "Take it after on_epoch_end(), or loop over the sequence itself.",
            )
