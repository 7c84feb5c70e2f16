"""Running test code in other processes."""

import multiprocessing
import os
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

# Importing these takes longer than most programs that the tests run. None of them starts a thread pool on import.
_SLOW_IMPORTS = ["tensorflow", "keras", "pandas", "numba", "cv2", "pytest"]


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


def run_in_fork(function, *arguments, environment=()):
    """Call a module's function in a process of its own, forked from a server that has imported TensorFlow once.

    A test of what gets imported, or of a variable that is read on import, needs `output_of` instead.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    returned = context.Event()
    variables = {**os.environ, **dict(environment)}
    child = context.Process(target=_call, args=(function, arguments, variables, returned))
    child.start()
    try:
        child.join(timeout=600)
        assert child.exitcode == 0, "The process failed or hung. Its traceback is in the captured stderr."
        assert returned.is_set(), "The process left before the end."
    finally:
        child.kill()


def _call(function, arguments, variables, returned):
    os.environ.clear()  # The server has the variables of the test that started it.
    os.environ.update(variables)
    function(*arguments)
    returned.set()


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
