"""A sequence's rows, batches, shapes and dtypes, as text and for Jupyter."""

from __future__ import annotations

from html import escape

from ..batching import Feed
from ..batching.state import describe
from ..errors import SeqloaderError


def summary_text(name: str, feed: Feed) -> str:
    lines = [f"  {role:<7}{field}: {form}" for role, field, form in _fields(feed)]
    return "\n".join([f"{name}: {_headline(feed)}", *lines])


def summary_html(name: str, feed: Feed) -> str:
    rows = "".join(
        "<tr>" + "".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in cells) + "</tr>"
        for cells in _fields(feed)
    )
    headline = f"<p><b>{escape(name)}</b>: {escape(_headline(feed))}</p>"
    # The classes stop Jupyter from reading text between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{headline}<table>{rows}</table></div>'


def _headline(feed: Feed) -> str:
    planner, epoch = feed.planner, feed.epoch
    facts = [
        f"{len(feed.df):,} rows in {len(epoch.plan):,} batches of {planner.batch_size}",
        f"mode {feed.options.mode!r}",
        f"epoch {epoch.number}",
        f"seed {planner.seed}",
        *[f"rank {planner.rank} of {planner.world_size}"] * (planner.world_size > 1),
        *map(describe, (planner.sampler, *feed.options.transforms)),
    ]
    return ", ".join(facts)


def _fields(feed: Feed) -> list[tuple[str, str, str]]:
    epoch, layout = feed.epoch, feed.layout
    unknown = "no batch"
    try:
        forms = epoch.maker.forms(epoch.plan.batch(0)) if len(epoch.plan) else {}
    except SeqloaderError as error:
        forms, unknown = {}, f"unknown ({error})"
    size = min(feed.planner.batch_size, len(epoch.plan.rows))
    known = {name: f"{(size, *form.shape)} {form.dtype}" for name, form in forms.items()}
    return [(layout.roles[name], repr(field), known.get(name, unknown)) for name, field in layout.fields.items()]
