"""Finding and running the Python examples of the manual."""

import os
import re
import runpy
import warnings
from importlib.util import find_spec
from pathlib import Path

import pytest
from processes import free_port, run_in_fork

from seqloader import SeqloaderWarning
from seqloader.demo import draw_parts

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
RECIPES = ROOT / "docs" / "recipes.md"

# Not in the `dev` extra, as they constrain the version of Keras. An example that imports one stands alone.
KERAS_LIBRARIES = {"keras_hub", "keras_tuner"}
OPTIONAL_LIBRARIES = {"torch", "distributed", "albumentations", *KERAS_LIBRARIES}


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def imports(code):
    return set(re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE))


def programs():
    """The examples as programs, by name. A page's make one, but a recipe or a Keras library's example stands alone."""
    found = {}
    for page in [README, *MANUAL]:
        for number, code in enumerate(code_blocks(page), 1):
            name = page.stem
            if page == RECIPES:
                name = f"recipe_{number}"
            elif libraries := imports(code) & KERAS_LIBRARIES:
                name = min(libraries)
            found[name] = found.get(name, "") + code
    return found


def run_program(name, code, folder):
    """Run `code` in a new process, beside the `cad` folder that the manual speaks of. The README draws its own."""
    for module in OPTIONAL_LIBRARIES & imports(code):
        if find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    if name == README.stem:
        code += "assert model.history.history['val_loss']\n"
    else:
        draw_parts(folder / "cad", classes=4, parts=4, angles=4, size=64)
    script = folder / "example.py"
    script.write_text(code)
    as_torchrun_sets = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    is_recipe = name.startswith("recipe_")
    run_in_fork(_run_script, script, is_recipe, environment={**as_torchrun_sets, "GLOO_SOCKET_IFNAME": "lo"})


def _run_script(script, is_recipe):
    if is_recipe:  # It asserts how well it has trained, and must draw no warning.
        import keras

        keras.utils.set_random_seed(0)
        warnings.simplefilter("error", SeqloaderWarning)
    os.chdir(script.parent)
    runpy.run_path(str(script), run_name="__main__")
