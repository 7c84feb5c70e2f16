"""The `seqloader` command: its flags, and how a run ends."""

import ast
import io
import os
import re
import sys
import warnings
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..errors import SeqloaderError, for_terminal

Flag = tuple[tuple[str, ...], dict[str, Any]]  # the arguments of `add_argument`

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
    from . import commands, options  # They load the library, which `--help` need not wait for.

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names need not fit the terminal's encoding.

    def show_warning(message: Any, *details: Any, **more_details: Any) -> None:
        print(for_terminal(f"seqloader: warning: {options.with_flags(str(message), arguments)}"), file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            return getattr(commands, arguments.command)(arguments) or 0
    except SeqloaderError as error:
        print(f"seqloader: error: {options.with_flags(str(error), arguments)}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="seqloader", description="Prepare and check paired images for Keras.")
    parser.add_argument("--version", action="version", version=f"seqloader {__version__}")
    subparsers = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    for command, (purpose, *flags) in _COMMANDS.items():
        subparser = subparsers.add_parser(command, help=purpose, description=purpose)
        for names, settings in flags:
            subparser.add_argument(*names, **settings)
    return parser


def _named_pattern(text: str) -> tuple[str, str]:
    column, _, pattern = text.partition("=")
    if not column or not pattern:
        raise ArgumentTypeError(f"expected COLUMN=PATTERN, but got {text!r}")
    return column, pattern


def _column(text: str) -> str | None:
    return None if text in ("none", "None") else text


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


def _flag(*names: str, **settings: Any) -> Flag:
    return names, settings


def _switch(name: str, purpose: str) -> Flag:
    return _flag(name, action="store_true", help=purpose)


def _output(metavar: str, purpose: str, **settings: Any) -> Flag:
    return _flag("-o", "--output", metavar=metavar, help=purpose, **settings)


def _manifest(also: str = "", **settings: Any) -> list[Flag]:
    what = "a .pkl, .csv or .parquet file, or a folder, .zip or .tar in any layout"
    moved = "where the images are, if they have moved; with COLUMN=, repeat for each column"
    return [
        _flag("manifest", metavar="MANIFEST", help=what + also, **settings),
        _flag("--root", action="append", metavar="[COLUMN=]FOLDER", help=moved),
        _flag("--encoding", help="of a CSV file, where it cannot be told"),
        _switch("--trust", "let a pickle run any code"),
        *_PAIRING,
    ]


_PAIRING = [
    _flag(
        "--pattern",
        action="append",
        type=_named_pattern,
        metavar="COLUMN=PATTERN",
        help="where a folder has its files, such as 'Image=images/{Name}.jpg'; repeat for each column. "
        "By default they are worked out, and printed",
    ),
    _flag(
        "--strict",
        action=BooleanOptionalAction,
        help="fail on any file of a folder that has no partner, or on none. By default only where pairs would be lost",
    ),
]
_MASKS = [
    _flag("--ids", type=_ids, metavar="DICT", help="the masks' id for each value, as '{0: 0, 128: 1}'"),
    _flag("--threshold", type=float, metavar="LEVEL", help="masks have the id 1 above this level"),
    _flag("--ignore-id", type=int, metavar="ID", help="the masks' id for pixels that have no class"),
]
_FIELD = _flag(
    "--field",
    action="append",
    metavar="COLUMN[:KIND]",
    help="a picture column as rgb, grayscale, rgba, bands or mask; repeat for each. By default every picture "
    "column: as bands if it is Depth or has no colours, as a mask if its name has 'mask', in gray if it has "
    "'wireframe' or is a gray Target, and else in RGB",
)
_FILTERS = "auto, fast (for large JPEGs), area, bilinear, bicubic, nearest, or lines for gray columns"
_PICTURES = [
    _flag("--size", nargs="+", action="extend", type=_sides, metavar="N", help="256, or height and width as 256x320"),
    _FIELD,
    *_MASKS,
    _flag("--resize", default="auto", help=_FILTERS),
]
_GROUP = _flag("--group", nargs="*", default=..., metavar="COLUMN", help="what names a part; 'none' for single rows")
_RELATIVE = _flag("--relative", action=BooleanOptionalAction, default=False, help="store paths relative to the file")
_OVERWRITE = _switch("--overwrite", "replace existing files, except those that are read")
_JSON = _switch("--json", "print the result as JSON")
_SCHEDULER = _flag("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
_OR_SHARDS = ", or a folder of shards"

# The purpose and the flags of each function in `commands`.
_COMMANDS: dict[str, list[Any]] = {
    "build": [
        "Pair the images in a folder, and save the manifest.",
        _flag("folder", metavar="FOLDER"),
        _output("FILE", "a .pkl, .csv or .parquet file", required=True),
        *_PAIRING,
        _switch("--shuffle", "store the pairs in random order"),
        _flag("--seed", type=int, help="for --shuffle"),
        _RELATIVE,
        _OVERWRITE,
    ],
    "split": [
        "Split a manifest so that no part is on two sides.",
        *_manifest(),
        _flag("--fractions", nargs="+", type=float, default=[0.8, 0.2], metavar="F", help="default 0.8 0.2"),
        _output("FILE", "one for each fraction; by default NAME_train, NAME_val, ...", nargs="+"),
        _GROUP,
        _flag("--stratify", nargs="?", default=..., type=_column, metavar="COLUMN", help="by default Class; or 'none'"),
        _flag("--seed", type=int, default=0),
        _RELATIVE,
        _OVERWRITE,
    ],
    "check": [
        "Find bad files and wrong pairs; given several splits, also leaks. Exits with 1 if there are any.",
        *_manifest(_OR_SHARDS, nargs="+"),
        _FIELD,
        *_MASKS,
        _GROUP,
        _flag("--html", metavar="FILE", help="save a page with a picture of each problem"),
        _flag("--clean", metavar="FILE", help="save the manifest without its bad rows"),
        _OVERWRITE,
        _JSON,
        _SCHEDULER,
    ],
    "stats": [
        "Count rows by class and angle, measure image sizes and channels, and count the ids of masks.",
        *_manifest(_OR_SHARDS),
        _FIELD,
        *_MASKS,
        _JSON,
        _SCHEDULER,
    ],
    "pack": [
        "Pack a manifest into TFRecord shards.",
        *_manifest(),
        _output("FOLDER", "a folder or URL for the shards", required=True),
        *_PICTURES,
        _flag("--fit", default="stretch", help="stretch (the default), pad or crop"),
        _flag("--codec", default="auto", help="auto, zstd, lz4, raw, original, or jpeg for resized photos"),
        _flag("--shard-size", type=_positive, metavar="ROWS", help="by default about 128 MB"),
        _switch("--overwrite", "replace a set of other rows"),
        _SCHEDULER,
    ],
    "inspect": [
        "Show the count, keys, types and sizes of any TFRecord files, and check every record.",
        _flag("shards", nargs="+", metavar="SHARDS", help="a folder, a pattern or files"),
        _JSON,
    ],
    "show": [
        "Save a picture of a batch as a model gets it.",
        *_manifest(_OR_SHARDS),
        _output("FILE", "default batch.png", default="batch.png"),
        *_PICTURES,
        _flag("--count", type=_positive, default=8, help="samples to draw; default 8"),
        _switch("--overlay", "draw the targets on the first picture"),
        _flag("--seed", type=int, default=0, help="picks the samples"),
        _OVERWRITE,
    ],
    "predict": [
        "Run a saved model on new pictures, and save each prediction at its picture's own size.",
        _flag("model", metavar="MODEL", help="a .keras file"),
        *_manifest(", or one picture"),
        _flag("--config", required=True, metavar="FILE", help="from json.dump(seq.get_config(), file)"),
        _output("PATTERN", "such as 'out/{Name}.png' or 'out/{Folder}/{Name}.png'", required=True),
        _flag("--tile", nargs=1, type=_sides, metavar="N", help="use overlapping windows of 256 or 256x320"),
        _flag("--overlap", type=int, default=32, metavar="N", help="of those windows; default 32"),
        _switch("--no-transforms", "leave out the config's, if they only augment"),
        _OVERWRITE,
    ],
    "bench": [
        "Time each step of loading your data, and what a cache or shards would gain.",
        *_manifest(),
        *_PICTURES,
        _switch("--augment", "flip, warp and jitter every sample"),
        _flag("--rows", type=_positive, default=512, help="the most rows to time; default 512"),
        _JSON,
    ],
    "demo": [
        "Train a small U-Net on built-in parts, or on your own wireframes, masks, depth or photos.",
        _flag("--data", default=SUPPRESS, metavar="FOLDER", help="your own pairs, in any layout"),
        _output("FOLDER", "default demo_output", default=SUPPRESS),
        _flag("--epochs", default=SUPPRESS, type=_positive),
        _flag("--size", default=SUPPRESS, type=_positive, help="pixels a side"),
        *_PAIRING,
        *_MASKS,
        _GROUP,
        _switch("--overwrite", "replace files that no earlier demo wrote"),
    ],
}
