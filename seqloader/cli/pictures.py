"""`show`, `bench` and `demo`."""

from __future__ import annotations

import dataclasses
import json
import os
from argparse import SUPPRESS, Namespace
from typing import Any

import seqloader as sl

from . import options
from .options import add_command, positive, say


def add_commands(commands: Any) -> None:
    parser = add_command(commands, show)
    options.add_manifest(parser, shards=True)
    parser.add_argument("-o", "--output", default="batch.png", metavar="FILE", help="default batch.png")
    options.add_pictures(parser)
    parser.add_argument("--count", type=positive, default=8, help="samples to draw; default 8")
    parser.add_argument("--overlay", action="store_true", help="draw the targets on the first picture")
    parser.add_argument("--seed", type=int, default=0, help="picks the samples")

    parser = add_command(commands, bench)
    options.add_manifest(parser)
    options.add_pictures(parser)
    parser.add_argument("--augment", action="store_true", help="flip, warp and jitter every sample")
    parser.add_argument("--rows", type=positive, default=512, help="the most rows to time; default 512")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")

    parser = add_command(commands, demo)
    parser.add_argument("--data", default=SUPPRESS, metavar="FOLDER", help="your own pairs, in the default layout")
    parser.add_argument("-o", "--output", default=SUPPRESS, metavar="FOLDER", help="default demo_output")
    parser.add_argument("--epochs", default=SUPPRESS, type=positive)
    parser.add_argument("--size", default=SUPPRESS, type=positive, help="pixels a side")


def show(arguments: Namespace) -> None:
    """Save a picture of a batch as a model gets it."""
    from ..check.packed import PackedSet
    from ..preview import save_batch

    df = options.open_manifest_or_shards(arguments)
    fields, size = options.fields_of(arguments, df), options.size_of(arguments)
    if isinstance(df, PackedSet):
        df, fields = df.df, [df.reading(field) for field in fields]
    save_batch(df, fields, size, arguments.output, arguments.count, arguments.overlay, arguments.seed)
    say(f"Wrote {arguments.output}.")


def bench(arguments: Namespace) -> None:
    """Time each step of loading your data, and what a cache or shards would gain."""
    from ..timing import time_loading

    df = options.open_manifest(arguments)
    transforms: list[Any] = []
    if arguments.augment:
        transforms = [sl.RandomFlip(), sl.RandomAffine(), sl.ColorJitter()]
    timing = time_loading(df, options.fields_of(arguments, df), options.size_of(arguments), transforms, arguments.rows)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(timing), indent=1))
    else:
        say(timing)


def demo(arguments: Namespace) -> None:
    """Train a small U-Net to draw wireframes, on built-in parts or your own."""
    from ..demo import run_demo

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    run_demo(**{name: value for name, value in vars(arguments).items() if name != "run"})
