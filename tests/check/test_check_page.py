"""The report as a page, as a Jupyter table and as JSON."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from painted import save

import seqloader as sl
from seqloader.demo import draw_parts

NASTY = '"><script>document.title=1+1<b>'


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A mismatch, a missing file and a leak, with markup in every name."""
    folder = draw_parts(tmp_path_factory.mktemp("page") / NASTY, classes=2, parts=1, angles=5, size=96)
    df = sl.build_manifest(folder)
    shutil.copy(df["Wireframe"][9], df["Wireframe"][0])
    os.remove(df["Model"][1])
    df = df.rename(columns={"Wireframe": "<i>lines"})
    return sl.check_manifest({"<u>train": df[:9], "<s>val": df[9:]})


def test_the_page_is_self_contained_and_names_stay_text(report, tmp_path):
    report.save(tmp_path / "new" / "report.html")
    page = Parsed((tmp_path / "new" / "report.html").read_text("utf-8"))
    assert os.listdir(tmp_path / "new") == ["report.html"]
    assert all(link.startswith(("#", "data:image/")) for link in page.links)
    assert page.tags.count("article") == 3 and page.tags.count("img") == 6 + 1 + 2
    for shown in (page, Parsed(report._repr_html_())):
        assert not {"script", "i", "u", "s"} & set(shown.tags)
        assert all(name in shown.text for name in (NASTY, "<i>lines", "<u>train", "<s>val"))


def test_a_flood_of_problems_gives_a_small_page_that_still_shows_the_rare_one(tmp_path):
    blank = save(tmp_path / "blank.png", np.zeros((8, 8), np.uint8))
    report = sl.check_manifest(pd.DataFrame({"Photo": [*(f"{tmp_path}/{n}.png" for n in range(2100)), blank]}))
    report.save(tmp_path / "report.html")
    page = Parsed((tmp_path / "report.html").read_text("utf-8"))
    assert page.tags.count("article") == 120 and page.tags.count("img") == 1
    assert "1,981 more" in page.text and (tmp_path / "report.html").stat().st_size < 1_000_000
    assert page.tags.count("tr") == 1 + 2000
    assert len(str(report).splitlines()) < 12 and len(report._repr_html_()) < 30_000
    assert len(report.to_dict()["problems"]) == 2101


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such file name")
def test_a_file_name_that_is_not_utf8_can_be_printed_and_saved(tmp_path):
    paths = pd.Series([os.fsdecode(os.fsencode(tmp_path) + b"/caf\xe9\x1b.png")], dtype=object)
    report = sl.check_manifest(paths.to_frame("Photo"))
    report.save(tmp_path / "report.html")
    assert rb"caf\udce9\x1b.png" in str(report).encode()
    assert json.loads(json.dumps(report.to_dict()))["problems"][0]["path"] == paths[0]


PROBE = """<script>addEventListener("load", () => {
  const images = [...document.images];
  document.body.dataset.probe = JSON.stringify({
    title: document.title, images: images.length, drawn: images.filter(image => image.naturalWidth).length,
    overflows: document.documentElement.scrollWidth > innerWidth, text: document.body.innerText});
})</script>"""


@pytest.mark.slow
def test_the_page_in_chromium(report, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    report.save(tmp_path / "report.html")
    # The page forbids scripts. A copy allows them: for the probe, and so that a leaked one would run.
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "default-src 'none';" in page
    page = page.replace("default-src 'none';", "default-src 'none'; script-src 'unsafe-inline';")
    (tmp_path / "probed.html").write_text(page.replace("</body>", PROBE + "</body>"), "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *flags, "--dump-dom", (tmp_path / "probed.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r'data-probe="([^"]*)"', dom)[1]))
    assert NASTY in seen.pop("text")
    assert seen == {"title": "seqloader check", "images": 9, "drawn": 9, "overflows": False}
