"""Every Python example in the manual runs, and every link in it leads somewhere."""

import re

import pytest
from manual import MANUAL, README, RECIPES, ROOT, code_blocks, programs, run_program

import seqloader as sl

PROGRAMS = programs()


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
@pytest.mark.parametrize("name", PROGRAMS)
def test_examples_run(name, tmp_path):
    run_program(name, PROGRAMS[name], tmp_path)


def test_each_section_of_the_recipes_is_listed_and_is_one_program_that_asserts_its_result():
    titles = re.findall(r"^## (.*)", prose(RECIPES), re.MULTILINE)
    assert re.findall(r"^- \[(.*)\]\(#", prose(RECIPES), re.MULTILINE) == titles
    assert len(code_blocks(RECIPES)) == len(titles)
    assert all("\nassert " in code for code in code_blocks(RECIPES))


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
