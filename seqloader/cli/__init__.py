"""The `seqloader` command: argument parsing and printing, and nothing else."""

from .parser import build_parser, main
