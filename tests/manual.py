"""Finding and running the Python examples of a page of the manual."""

import re
from pathlib import Path

import pytest
from processes import free_port, output_of

from seqloader.demo import draw_parts

ROOT = Path(__file__).parents[1]


def examples(page):
    """A page's examples as one program, which is empty if it has none."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


def run_examples(code, folder):
    """Run `code` in a new process, in `folder`, beside the `cad` folder that the manual speaks of."""
    for module in {"torch", "distributed", "albumentations"} & set(
        re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE)
    ):
        pytest.importorskip(module)
    draw_parts(folder / "cad", classes=4, parts=4, angles=4, size=64)
    as_torchrun_sets = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    environment = {**as_torchrun_sets, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    script = f"import os\nos.chdir({str(folder)!r})\n{code}\nprint('reached the end')"
    assert output_of(script, environment=environment).endswith("reached the end\n")
