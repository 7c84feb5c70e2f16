"""Finding and running the Python examples of a page of the manual."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from processes import free_port, output_of

from seqloader.demo import draw_parts

ROOT = Path(__file__).parents[1]

# Not in the `dev` extra, as they constrain the version of Keras. An example that imports one stands alone.
KERAS_LIBRARIES = {"keras_hub", "keras_tuner"}
OPTIONAL_LIBRARIES = {"torch", "distributed", "albumentations", *KERAS_LIBRARIES}


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def imports(code):
    return set(re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE))


def examples(page):
    """A page's examples as one program, which is empty if it has none. Those that stand alone are left out."""
    return "\n".join(code for code in code_blocks(page) if not imports(code) & KERAS_LIBRARIES)


def run_examples(code, folder):
    """Run `code` beside the `cad` folder that the manual speaks of."""
    draw_parts(folder / "cad", classes=4, parts=4, angles=4, size=64)
    run_program(code, folder)


def run_program(code, folder):
    """Run `code` in a new process, in `folder`."""
    for module in OPTIONAL_LIBRARIES & imports(code):
        if find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    as_torchrun_sets = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    environment = {**as_torchrun_sets, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    script = f"import os\nos.chdir({str(folder)!r})\n{code}\nprint('reached the end')"
    assert output_of(script, environment=environment).endswith("reached the end\n")
