"""The share of one loader thread's time in which it holds the GIL.

py-spy looks at random moments, and counts those at which the thread holds it. That needs the right to trace a process.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import subprocess
import sysconfig
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from .harness import machine, print_table
from .workloads import Job, find_workloads

_LOOKS_A_SECOND = 250
_ROWS = 6400  # so many that the pause between two epochs does not count


def load_on_request(line: Connection) -> None:
    """Says when it is ready for a job and when that job is under way, and loads until it is told to stop."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    from .loaders import ours

    while True:
        line.send("ready")
        loader, job = line.recv()
        sequence = getattr(ours, loader)(job)
        sequence[0]  # Loading the compiled loops holds the GIL for long, but only once.
        if loader == "memory_cache":
            for _ in sequence:
                pass
        line.send("under way")
        while not line.poll():
            for _ in sequence:
                if line.poll():
                    break
        line.recv()
        sequence.close()


def share_with_gil(pid: int, seconds: int, profile: Path) -> str:
    """With its standard error."""
    py_spy = Path(sysconfig.get_path("scripts")) / "py-spy"
    options = ["--pid", pid, "--rate", _LOOKS_A_SECOND, "--duration", seconds, "--format", "raw", "--output", profile]
    subprocess.run([py_spy, "record", "--gil", *map(str, options)], stdout=subprocess.DEVNULL, check=True)
    stacks = [line.rsplit(" ", 1) for line in profile.read_text().splitlines()]
    held = sum(int(count) for stack, count in stacks if "_bootstrap_inner (" in stack)  # Not the main thread.
    if not held:
        raise RuntimeError("py-spy never saw a loader thread.")
    looks = _LOOKS_A_SECOND * seconds
    share = held / looks
    return f"{share:.1%} ± {100 * math.sqrt(share * (1 - share) / looks):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=8, help="how long to watch each loader")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        workload = next(iter(find_workloads(scratch).values()))
        line, their_line = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=load_on_request, args=(their_line,), daemon=True)
        process.start()
        their_line.close()
        line.recv()
        table = []
        for source, loader, dtype in (("files", "files", "float32"), ("cache", "memory_cache", "uint8")):
            line.send((loader, Job(workload, 256, scratch, dtype, augment=True, rows=_ROWS, threads=1)))
            line.recv()
            share = share_with_gil(process.pid, arguments.seconds, scratch / "profile.txt")
            table.append([f"{workload.name} {source} augmented {dtype}", share])
            line.send("stop")
            line.recv()
        process.kill()
    print_table(("row", "share of one loader thread's time with the GIL"), table)


if __name__ == "__main__":
    main()
