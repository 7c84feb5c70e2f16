"""Users' text stays text in a table."""

import html
import re

import pandas as pd

from seqloader.text import html_table


def cells_of(table):
    return [html.unescape(cell) for cell in re.findall(r"<t[dh]>(.*?)</t[dh]>", table)]


def test_cells_and_names_are_shown_whole_and_as_text():
    texts = ["<script>1</script>", "$a$ &amp; $b$", "http://host/a.png", "long/" * 100]
    table = html_table(pd.DataFrame({"<i>name": texts}))
    assert cells_of(table) == ["<i>name", *texts]
    assert set(re.findall(r"<(\w+)", table)) == {"table", "thead", "tbody", "tr", "th", "td"}
    assert re.match(r'<table[^>]* class="[^"]*tex2jax_ignore mathjax_ignore"', table)


def test_control_characters_and_bytes_that_are_not_utf8_are_spelled_out():
    table = html_table(pd.DataFrame({"path": ["a\x1b\udcff.png"]}, dtype=object))
    assert cells_of(table) == ["path", r"a\x1b\udcff.png"]


def test_rows_past_the_limit_are_counted_whatever_pandas_is_set_to_show():
    with pd.option_context("display.max_rows", 2, "display.max_colwidth", 4):
        table = html_table(pd.DataFrame({"number": range(10000, 10100)}), 70)
    assert cells_of(table)[1:] == [str(number) for number in range(10000, 10070)]
    assert "30 more" in table
