"""How many wrong pairs `check_manifest` finds in cad_parts, and how many right ones it blames.

SEQLOADER_TEST_DATA=/path/to/data python benchmarks/mismatch.py
"""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

import seqloader as sl

FAULTS = ("another part", "another angle", "shift")
SHIFTS = [(4, 0), (-4, 0), (0, 4), (0, -4), (3, 3), (3, -3), (-3, 3), (-3, -3)]

# Tables from a gray level to a mask's.
_WHITE_ONLY = [0] * 255 + [255]
_ALL_BUT_WHITE = [255] * 255 + [0]


def light_on_dark(render, lines):
    background = render.convert("L").point(_WHITE_ONLY)
    return Image.composite(Image.new("RGB", render.size, (20, 22, 30)), render, background), ImageOps.invert(lines)


def transparent(render, lines):
    render = render.copy()
    render.putalpha(render.convert("L").point(_ALL_BUT_WHITE))
    return render, Image.merge("LA", [Image.new("L", lines.size, 255), ImageOps.invert(lines)])


def scaled(*size):
    return lambda *pair: [picture.resize(size, Image.Resampling.LANCZOS) for picture in pair]


def thick(width):
    return lambda render, lines: (render, lines.filter(ImageFilter.MinFilter(width)))


def grainy(render, lines):
    grain = np.random.default_rng(0).normal(0, 3, (render.height, render.width, 3))
    return Image.fromarray((np.asarray(render) + grain).clip(0, 255).astype(np.uint8)), lines


def cluttered(render, lines):
    """Adds strokes inside the part that no edge explains, as a wireframe with hidden lines has."""
    inside = render.convert("L").point(_ALL_BUT_WHITE)
    return render, Image.composite(ImageChops.darker(lines, lines.rotate(25, fillcolor=255)), lines, inside)


# How each stand-in for another renderer changes a pair, and the format that it saves.
RENDERERS = {
    "light on dark": (light_on_dark, "png"),
    "transparent, white lines": (transparent, "png"),
    "64×64": (scaled(64, 64), "png"),
    "128×128": (scaled(128, 128), "png"),
    "256×256": (scaled(256, 256), "png"),
    "1024×768": (scaled(1024, 768), "png"),
    "3-pixel lines": (thick(3), "png"),
    "5-pixel lines": (thick(5), "png"),
    "JPEG, quality 75": (lambda *pair: pair, "jpg"),
    "grainy renders": (grainy, "png"),
    "extra lines, like hidden ones": (cluttered, "png"),
}


def rendered_by(renderer, df, folder):
    change, extension = RENDERERS[renderer]
    paths = {"Model": [], "Wireframe": []}
    for row, pair in enumerate(zip(df["Model"], df["Wireframe"], strict=True)):
        for column, picture in zip(paths, change(*map(opened, pair)), strict=True):
            paths[column].append(str(Path(folder, f"{column}{row}.{extension}")))
            picture.save(paths[column][-1], compress_level=1, quality=75)
    return df.assign(**paths)


def opened(path):
    with Image.open(path) as picture:
        return picture.copy()


def same_drawing(first, second):
    """Whether 99% of each original drawing lies within a pixel of the other, as with a turned washer."""
    inks = [ImageOps.invert(opened(path)) for path in (first, second)]
    near = [np.asarray(ink.filter(ImageFilter.MaxFilter(3))) > 127 for ink in inks]
    return all(near[1 - side][np.asarray(inks[side]) > 127].mean() >= 0.99 for side in (0, 1))


def corrupted(df, originals, faults, share, folder, seed=0):
    """`df` with `share` of its wireframes wrong, and the fault of each such row.

    A swap exchanges the wireframes of two rows. Where the `originals` of both are the same drawing, their
    fault is "no change".
    """
    rng = np.random.default_rng(seed)
    paths, originals = list(df["Wireframe"]), list(originals["Wireframe"])
    names = df["Name"].to_numpy()
    wrong = {}
    for row in rng.permutation(len(df)).tolist():
        if row in wrong or len(wrong) >= share * len(df):
            continue
        fault = faults[rng.integers(len(faults))]
        if fault == "shift":
            moved = ImageChops.offset(opened(paths[row]), *SHIFTS[rng.integers(len(SHIFTS))])
            paths[row], wrong[row] = str(Path(folder, f"shifted{row}.png")), fault
            moved.save(paths[row], compress_level=1)
            continue
        suitable = np.flatnonzero((names == names[row]) == (fault == "another angle")).tolist()
        if partners := [other for other in suitable if other != row and other not in wrong]:
            other = partners[rng.integers(len(partners))]
            paths[row], paths[other] = paths[other], paths[row]
            wrong[row] = wrong[other] = "no change" if same_drawing(originals[row], originals[other]) else fault
    return df.assign(Wireframe=paths), wrong


def overwritten(df, share, seed):
    """`df` with `share` of its wireframes replaced by that of another angle, whose own row stays right."""
    rng = np.random.default_rng(seed)
    originals, names = list(df["Wireframe"]), df["Name"].to_numpy()
    paths, wrong = list(originals), {}
    for row in rng.permutation(len(df))[: round(share * len(df))].tolist():
        paths[row] = originals[rng.choice(np.setdiff1d(np.flatnonzero(names == names[row]), row))]
        wrong[row] = "no change" if same_drawing(paths[row], originals[row]) else "another angle"
    return df.assign(Wireframe=paths), wrong


def tally(df, wrong):
    problems = sl.check_manifest(df, progress=False).problems
    blamed = set(problems["row"][problems["kind"] == "mismatch"])
    faulty = {row for row, fault in wrong.items() if fault != "no change"}
    right = set(range(len(df))) - set(wrong)
    return Counter(
        faulty=len(faulty),
        found=len(faulty & blamed),
        right=len(right),
        alarms=len(right & blamed),
        unchanged=len(wrong) - len(faulty),
    )


def print_row(title, counts):
    def rate(part, whole):
        if not counts[whole]:
            return ""
        return f"{counts[part] / counts[whole]:.1%} ({counts[part]}/{counts[whole]})"

    print(
        f"| {title} | {rate('found', 'faulty')} | {rate('alarms', 'right')} | {counts['unchanged']} |",
        flush=True,
    )


def faults_table(df, folder):
    def run(title, faults, share, seeds=1, rows=None):
        counts = Counter()
        for seed in range(seeds):
            part = df
            if rows:
                part = df.sample(rows, random_state=seed).sort_index()
            counts += tally(*corrupted(part, part, faults, share, folder, seed))
        print_row(title, counts)

    print_row("clean", tally(df, {}))
    for fault in FAULTS:
        run(f"{fault}, 30% of rows", [fault], 0.3, seeds=3)
    copies = sum((tally(*overwritten(df, 0.3, seed)) for seed in range(3)), Counter())
    print_row("another angle, copied and not exchanged, 30% of rows", copies)
    for share, seeds in ((0.01, 5), (0.1, 3), (0.3, 1), (0.6, 1), (0.9, 1)):
        run(f"mixed, {share:.0%} of rows", FAULTS, share, seeds)
    run("mixed, 30% of a set of 30 rows", FAULTS, 0.3, seeds=20, rows=30)


def renderers_table(df, folder):
    for renderer in RENDERERS:
        variant = rendered_by(renderer, df, folder)
        print_row(renderer, tally(*corrupted(variant, df, FAULTS, 0.3, folder)))


def main():
    tables = {"faults": faults_table, "renderers": renderers_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=tables, help="print one table instead of both")
    only = parser.parse_args().only
    parts = Path(os.environ.get("SEQLOADER_TEST_DATA", ""), "cad_parts")
    if not parts.is_dir():
        parser.error("SEQLOADER_TEST_DATA must name the folder that holds cad_parts")
    df = sl.build_manifest(parts)
    for name in [only] if only else tables:
        print(f"\n| {name} | found | false alarms | swaps that changed nothing |\n|---|---|---|---|")
        with tempfile.TemporaryDirectory() as folder:
            tables[name](df, folder)


if __name__ == "__main__":
    main()
