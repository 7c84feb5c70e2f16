"""Which pictures release 1.0.0 may have misread, so that the entries which it cached for them are not trusted."""

from __future__ import annotations

from .settings import PixelSettings


def may_have_been_misread(head: bytes, settings: PixelSettings) -> bool:
    """Whether release 1.0.0 may have given other pixels for a file than we do.

    Args:
        head: The file's first 4096 bytes.
        settings: What the picture was prepared with.
    """
    return settings.resize == "area" or not head.startswith((b"\x89PNG", b"\xff\xd8\xff"))
