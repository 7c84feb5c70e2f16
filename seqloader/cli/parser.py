"""The `seqloader` command: its flags, and how a run ends."""

import ast
import io
import os
import re
import sys
import warnings
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from .. import __version__
from ..errors import SeqloaderError, for_terminal
from . import commands
from .remedies import with_flags

FAILED = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: the command's name and flags. By default they are those of this process.

    Returns:
        0, 1 when `check` found problems, or 2 when the command could not do its work.
    """
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names need not fit the terminal's encoding.

    def show_warning(message: Any, *details: Any, **more_details: Any) -> None:
        print(for_terminal(f"seqloader: warning: {with_flags(str(message), arguments)}"), file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            return arguments.run(arguments) or 0
    except SeqloaderError as error:
        print(f"seqloader: error: {with_flags(str(error), arguments)}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="seqloader", description="Prepare and check paired images for Keras.")
    parser.add_argument("--version", action="version", version=f"seqloader {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_manifest_commands(subparsers)
    _add_shard_commands(subparsers)
    _add_picture_commands(subparsers)
    return parser


def _add_manifest_commands(subparsers: Any) -> None:
    parser = _add_command(subparsers, commands.build)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a .pkl, .csv or .parquet file")
    _add_pairing(parser)
    parser.add_argument("--shuffle", action="store_true", help="store the pairs in random order")
    parser.add_argument("--seed", type=int, help="for --shuffle")
    _add_relative(parser)
    _add_overwrite(parser)

    parser = _add_command(subparsers, commands.split)
    _add_manifest(parser)
    parser.add_argument("--fractions", nargs="+", type=float, default=[0.8, 0.2], metavar="F", help="default 0.8 0.2")
    parser.add_argument(
        "-o", "--output", nargs="+", metavar="FILE", help="one for each fraction; by default NAME_train, NAME_val, ..."
    )
    _add_group(parser)
    parser.add_argument(
        "--stratify", nargs="?", default=..., type=_column, metavar="COLUMN", help="by default Class; or 'none'"
    )
    parser.add_argument("--seed", type=int, default=0)
    _add_relative(parser)
    _add_overwrite(parser)

    parser = _add_command(subparsers, commands.check)
    _add_manifest(parser, nargs="+", shards=True)
    _add_fields(parser)
    _add_group(parser)
    parser.add_argument("--html", metavar="FILE", help="save a page with a picture of each problem")
    parser.add_argument("--clean", metavar="FILE", help="save the manifest without its bad rows")
    _add_overwrite(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    _add_scheduler(parser)

    parser = _add_command(subparsers, commands.stats)
    _add_manifest(parser, shards=True)
    _add_fields(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    _add_scheduler(parser)


def _add_shard_commands(subparsers: Any) -> None:
    parser = _add_command(subparsers, commands.pack)
    _add_manifest(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help="a folder or URL for the shards")
    _add_pictures(parser)
    parser.add_argument("--fit", default="stretch", help="stretch (the default), pad or crop")
    parser.add_argument("--codec", default="auto", help="auto, zstd, lz4, raw, original, or jpeg for resized photos")
    parser.add_argument("--shard-size", type=_positive, metavar="ROWS", help="by default about 128 MB")
    _add_overwrite(parser, "a set of other rows")
    _add_scheduler(parser)

    parser = _add_command(subparsers, commands.inspect)
    parser.add_argument("shards", nargs="+", metavar="SHARDS", help="a folder, a pattern or files")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def _add_picture_commands(subparsers: Any) -> None:
    parser = _add_command(subparsers, commands.show)
    _add_manifest(parser, shards=True)
    parser.add_argument("-o", "--output", default="batch.png", metavar="FILE", help="default batch.png")
    _add_pictures(parser)
    parser.add_argument("--count", type=_positive, default=8, help="samples to draw; default 8")
    parser.add_argument("--overlay", action="store_true", help="draw the targets on the first picture")
    parser.add_argument("--seed", type=int, default=0, help="picks the samples")
    _add_overwrite(parser)

    parser = _add_command(subparsers, commands.predict)
    parser.add_argument("model", metavar="MODEL", help="a .keras file")
    _add_manifest(parser, picture=True)
    parser.add_argument("--config", required=True, metavar="FILE", help="from json.dump(seq.get_config(), file)")
    parser.add_argument(
        "-o", "--output", required=True, metavar="PATTERN", help="such as 'out/{Name}.png' or 'out/{Folder}/{Name}.png'"
    )
    parser.add_argument("--tile", nargs=1, type=_sides, metavar="N", help="use overlapping windows of 256 or 256x320")
    parser.add_argument("--overlap", type=int, default=32, metavar="N", help="of those windows; default 32")
    parser.add_argument("--no-transforms", action="store_true", help="leave out the config's, if they only augment")
    _add_overwrite(parser)

    parser = _add_command(subparsers, commands.bench)
    _add_manifest(parser)
    _add_pictures(parser)
    parser.add_argument("--augment", action="store_true", help="flip, warp and jitter every sample")
    parser.add_argument("--rows", type=_positive, default=512, help="the most rows to time; default 512")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")

    parser = _add_command(subparsers, commands.demo)
    parser.add_argument("--data", default=SUPPRESS, metavar="FOLDER", help="your own pairs, in any layout")
    parser.add_argument("-o", "--output", default=SUPPRESS, metavar="FOLDER", help="default demo_output")
    parser.add_argument("--epochs", default=SUPPRESS, type=_positive)
    parser.add_argument("--size", default=SUPPRESS, type=_positive, help="pixels a side")
    _add_pairing(parser)
    _add_mask_settings(parser)
    _add_group(parser)
    _add_overwrite(parser, "files that no earlier demo wrote")


def _add_command(subparsers: Any, run: Callable[[Namespace], int | None]) -> ArgumentParser:
    """The function's name and docstring become the command's."""
    parser: ArgumentParser = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def _add_manifest(
    parser: ArgumentParser, nargs: str | None = None, *, shards: bool = False, picture: bool = False
) -> None:
    what = "a .pkl, .csv or .parquet file, or a folder, .zip or .tar in any layout"
    if shards:
        what += ", or a folder of shards"
    if picture:
        what += ", or one picture"
    parser.add_argument("manifest", nargs=nargs, metavar="MANIFEST", help=what)
    parser.add_argument(
        "--root",
        action="append",
        metavar="[COLUMN=]FOLDER",
        help="where the images are, if they have moved; with COLUMN=, repeat for each column",
    )
    parser.add_argument("--encoding", help="of a CSV file, where it cannot be told")
    parser.add_argument("--trust", action="store_true", help="let a pickle run any code")
    _add_pairing(parser)


def _add_pairing(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--pattern",
        action="append",
        type=_named_pattern,
        metavar="COLUMN=PATTERN",
        help="where a folder has its files, such as 'Image=images/{Name}.jpg'; repeat for each column. "
        "By default they are worked out, and printed",
    )
    parser.add_argument(
        "--strict",
        action=BooleanOptionalAction,
        help="fail on any file of a folder that has no partner, or on none. By default only where pairs would be lost",
    )


def _add_group(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--group", nargs="*", default=..., metavar="COLUMN", help="what names a part; 'none' if each row is its own"
    )


def _add_overwrite(parser: ArgumentParser, what: str = "existing files, except those that are read") -> None:
    parser.add_argument("--overwrite", action="store_true", help=f"replace {what}")


def _add_pictures(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--size", nargs="+", action="extend", type=_sides, metavar="N", help="256, or height and width as 256x320"
    )
    _add_fields(parser)
    parser.add_argument(
        "--resize",
        default="auto",
        help="auto, fast (for large JPEGs), area, bilinear, bicubic, nearest, or lines for gray columns",
    )


def _add_fields(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--field",
        action="append",
        metavar="COLUMN[:KIND]",
        help="a picture column as rgb, grayscale, rgba, bands or mask; repeat for each. By default every picture "
        "column: as bands if it is Depth or has no colours, as a mask if its name has 'mask', in gray if it has "
        "'wireframe' or is a gray Target, and else in RGB",
    )
    _add_mask_settings(parser)


def _add_mask_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--ids", type=_ids, metavar="DICT", help="the masks' id for each value, as '{0: 0, 128: 1}'")
    parser.add_argument("--threshold", type=float, metavar="LEVEL", help="masks have the id 1 above this level")
    parser.add_argument("--ignore-id", type=int, metavar="ID", help="the masks' id for pixels that have no class")


def _add_scheduler(parser: ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")


def _add_relative(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--relative",
        action=BooleanOptionalAction,
        default=False,
        help="store paths relative to the file, so that the folder can travel",
    )


def _named_pattern(text: str) -> tuple[str, str]:
    column, _, pattern = text.partition("=")
    if not column or not pattern:
        raise ArgumentTypeError(f"expected COLUMN=PATTERN, but got {text!r}")
    return column, pattern


def _column(text: str) -> str | None:
    if text in ("none", "None"):
        return None
    return text


def _ids(text: str) -> dict[Any, int]:
    try:
        return dict(ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError):
        raise ArgumentTypeError(f"expected a dict such as '{{0: 0, 128: 1}}', but got {text!r}") from None


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number above 0, but got {text!r}")
    return int(text)


def _sides(text: str) -> list[int]:
    return [_positive(side) for side in re.split("[x×,]", text.lower())]
