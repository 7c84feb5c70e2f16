"""Every Python example in the manual runs, and every link in it leads somewhere."""

import re
from pathlib import Path

import pytest
from manual import KERAS_LIBRARIES, code_blocks, examples, imports, run_examples, run_program

import seqloader as sl

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
RECIPES = ROOT / "docs" / "recipes.md"  # Each stands alone, and test_recipes.py runs it so.


def prose(page):
    """A page's text without its code, where a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor, which may be empty, of each link that stays in the repository."""
    for address in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in address:
            path, _, anchor = address.partition("#")
            yield (page.parent / (path or page.name)).resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_the_readme_example_runs_in_an_empty_folder(tmp_path):
    run_program(examples(README) + "assert model.history.history['val_loss']", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if examples(page) and page != RECIPES], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    run_examples(examples(page), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("library", sorted(KERAS_LIBRARIES))
def test_the_example_of_a_keras_library_runs_alone(library, tmp_path):
    [code] = [code for page in MANUAL for code in code_blocks(page) if library in imports(code)]
    run_examples(code, tmp_path)


@pytest.mark.parametrize(
    "page", [README, ROOT / "data_manifests" / "README.md", *MANUAL], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), target


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(README)}
    assert [page.name for page in MANUAL if page.resolve() not in linked] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in sl.__all__ if f"`{name}" not in text] == []
