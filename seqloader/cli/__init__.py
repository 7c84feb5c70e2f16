"""The `seqloader` command: argument parsing and printing, and nothing else."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..errors import SeqloaderError, for_terminal
from . import manifests, pictures, shards

FAILED = 2
INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="seqloader", description="Prepare and check paired images for Keras.")
    parser.add_argument("--version", action="version", version=f"seqloader {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in (manifests, shards, pictures):
        group.add_commands(commands)
    return parser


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
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return arguments.run(arguments) or 0
    except SeqloaderError as error:
        print(f"seqloader: error: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def _show_warning(message: Any, *details: Any, **more_details: Any) -> None:
    print(for_terminal(f"seqloader: warning: {message}"), file=sys.stderr)
