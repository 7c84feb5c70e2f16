"""Running test code in other processes."""

import os
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def running(command, environment=(), **options):
    """A child process that is gone when the block ends."""
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), **dict(environment)}
    with subprocess.Popen(list(map(str, command)), env=variables, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def python(script, *arguments, environment=(), **options):
    return running([sys.executable, "-c", textwrap.dedent(script), *arguments], environment, **options)


def output_of(script, *arguments, environment=()):
    with python(script, *arguments, environment=environment, stdout=subprocess.PIPE) as child:
        output = child.communicate(timeout=600)[0]
        assert child.returncode == 0, output
    return output


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
