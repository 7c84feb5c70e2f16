"""The races as one chart."""

from __future__ import annotations

from pathlib import Path

_OURS, _PEER = "#d1495b", "#9aa5b1"
_COLUMNS = 4


def draw_chart(races: dict[str, dict[str, dict[str, float]]], machine: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = -(-len(races) // _COLUMNS)
    figure = Figure((14, 0.5 + 2.3 * rows), layout="constrained")
    figure.suptitle(f"Samples a second in a plain loop, after the first epoch, on {machine}")
    for number, (title, results) in enumerate(races.items()):
        rates = {name: result["pairs_per_second"] for name, result in results.items() if name != "ceiling"}
        names = sorted(rates, key=rates.__getitem__)
        axes = figure.add_subplot(rows, _COLUMNS, number + 1)
        colors = [_OURS if name.startswith("seqloader") else _PEER for name in names]
        axes.bar_label(
            axes.barh(names, [rates[name] for name in names], color=colors), fmt="{:,.0f}", size=8, padding=2
        )
        axes.set_title(title, size=10, loc="right")
        axes.set_xticks([])
        axes.margins(x=0.25)
        axes.tick_params(labelsize=8, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)
