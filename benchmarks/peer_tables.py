"""The races of the peers as the tables of docs/performance.md."""

from __future__ import annotations

from typing import NamedTuple

from .harness import Result, print_table

Results = dict[str, Result | str]


class Race(NamedTuple):
    workload: str
    source: str
    size: int
    work: str

    @property
    def title(self) -> str:
        return " ".join(map(str, self))


def _rates(result: Result | str | None) -> str:
    if result is None:
        return ""
    if isinstance(result, str):
        return "no result"
    return f"{result.pairs_per_second:,.0f} ({result.first_epoch_pairs_per_second:,.0f})"


def _lead(results: Results) -> str:
    rates = {name: result.pairs_per_second for name, result in results.items() if isinstance(result, Result)}
    rates.pop("ceiling", None)
    ours = [rate for name, rate in rates.items() if name.startswith("seqloader")]
    peers = [rate for name, rate in rates.items() if not name.startswith("seqloader")]
    if not ours or not peers:
        return ""
    return f"{max(ours) / max(peers):.2f}×"


def _names(columns: dict[str, Results]) -> list[str]:
    """Every loader of these races: ours first, and the ceiling last."""
    names = dict.fromkeys(name for results in columns.values() for name in results)
    return sorted(names, key=lambda name: (not name.startswith("seqloader"), name == "ceiling"))


def _print_rates(caption: str, unit: str, columns: dict[str, Results]) -> None:
    if not columns:
        return
    rows = [[name, *(_rates(results.get(name)) for results in columns.values())] for name in _names(columns)]
    rows.append(["**seqloader against the best peer**", *map(_lead, columns.values())])
    print(caption)
    print_table((f"{unit}/s (first epoch)", *columns), rows)


def _costs(result: Result | str | None) -> list[str]:
    if not isinstance(result, Result):
        return ["", "", ""]
    return [
        f"{result.peak_megabytes:,.0f}",
        f"{result.bytes_per_pair / 1000:,.0f}",
        f"{result.first_batch_seconds:.2f}",
    ]


def _print_costs(races: dict[Race, Results]) -> None:
    columns: dict[str, Results] = {}
    for race, results in races.items():
        if race.work == "as-is":
            columns.setdefault(f"{race.workload} {race.size}", {}).update(results)
    if not columns:
        return
    header = [cell for title in columns for cell in (f"{title}: peak MB", "KB a pair", "first batch, s")]
    names = [name for name in _names(columns) if name != "ceiling"]
    rows = [[name, *(cell for results in columns.values() for cell in _costs(results.get(name)))] for name in names]
    print("Costs, without augmentation:")
    print_table(("loader", *header), rows)


def print_tables(races: dict[Race, Results]) -> None:
    print()
    for source, caption in (("files", "From files, to float32:"), ("packed", "Packed, to uint8:")):
        columns = {
            f"{race.workload} {race.size} {race.work}": results
            for race, results in races.items()
            if race.source == source and race.work != "recipe"
        }
        _print_rates(caption, "pairs", columns)
    for source, caption in (("files", "The photo recipe, from files:"), ("packed", "The photo recipe, packed:")):
        columns = {
            race.workload: results for race, results in races.items() if (race.source, race.work) == (source, "recipe")
        }
        _print_rates(caption, "photos", columns)
    _print_costs(races)
