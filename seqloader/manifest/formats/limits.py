"""The limits on the size of a stored manifest, in any format."""

from .errors import FormatError

MAX_BYTES = 1 << 30  # also after decompression
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000


def past_limit(what: str, limit: int) -> FormatError:
    return FormatError(f"is past the limit of {limit:,} {what}. Divide the manifest into several files.")


def check_shape(rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS:
        raise past_limit("rows", MAX_ROWS)
    if rows * columns > MAX_CELLS:
        raise past_limit("cells", MAX_CELLS)
