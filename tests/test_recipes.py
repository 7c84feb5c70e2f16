"""Each recipe of the manual runs alone, to the result that it asserts."""

import re
from pathlib import Path

import keras
import pytest

from seqloader.demo import draw_parts

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text()
RECIPES = dict(re.findall(r"^## ([^\n]*).*?^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


def test_each_section_is_one_recipe_that_asserts_its_result():
    assert len(RECIPES) == PAGE.count("```python") == PAGE.count("\n## ")
    assert all("\nassert " in code for code in RECIPES.values())


def test_the_list_at_the_top_names_every_recipe():
    assert re.findall(r"^- \[(.*)\]\(#", PAGE, re.MULTILINE) == list(RECIPES)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
@pytest.mark.parametrize("title", RECIPES)
def test_recipe(title, tmp_path, monkeypatch):
    draw_parts(tmp_path / "cad", classes=4, parts=4, angles=4, size=64)
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    exec(compile(RECIPES[title], title, "exec"), {"__name__": "__main__"})
