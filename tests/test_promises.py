"""The layers of the package, its public surface, and the files that earlier releases stored."""

import argparse
import ast
import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from painted import numbers

import seqloader as sl
import seqloader.demo
from seqloader.cli import build_parser
from seqloader.fields import ColumnField, Field, Picture
from seqloader.transforms import BuiltInTransform
from seqloader.transforms.fused import FusedTransform

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


def imports_of(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            yield from ([*start, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


def test_each_part_imports_only_from_its_own_layer_and_those_above():
    table = (ROOT / "docs" / "contributing.md").read_text().split("## Layout")[1].split("##")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines() if line.startswith("| `")]
    layer = {part: number for number, parts in enumerate(rows) for part in parts}
    for path in (ROOT / "seqloader").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for name in imports_of(path) if not part.startswith("__") else ():
            if name[0] in ("keras", "tensorflow"):
                assert part in ("keras", "tfdata", "demo"), path
            elif name[0] == "seqloader":
                assert layer.get(name[1] if name[1:] else "", len(rows) - 1) <= layer[part], (path, name)


def signature(function):
    parameters = [item.replace(annotation=item.empty) for item in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


# The contracts between the package's own parts, which docs/contributing.md describes.
INNER = {
    name
    for contract in (Field, ColumnField, Picture, BuiltInTransform, FusedTransform)
    for name, value in vars(contract).items()
    if inspect.isfunction(value)
} | {"convert", "join_columns", "moves_pixels", "needs_loops"}


def public_surface():
    for module in (sl, seqloader.demo):
        for name in sorted(module.__all__):
            item, prefix = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(item):
                yield prefix + signature(item)
            elif issubclass(item, Exception):
                yield f"{prefix} is a {', '.join(base.__name__ for base in item.__bases__)}"
            else:
                yield prefix + ("" if name in ("Report", "Stats", "Sample") else signature(item))
                ours = [base for base in item.__mro__ if base.__module__.startswith("seqloader")]
                for member in sorted({member for base in ours for member in vars(base) if member[0] != "_"} - INNER):
                    value = getattr(item, member)
                    yield f"{prefix}.{member}" + (signature(value) if inspect.isfunction(value) else "")
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        yield f"seqloader {command} " + " ".join(flag for action in parser._actions for flag in action.option_strings)


def test_the_public_surface_is_the_promised_one():
    assert list(public_surface()) == (FIXTURES / "public_api.txt").read_text().splitlines()


def parameters_of(line):
    """The positional and the keyword-only parameters in a line of the list, each with its default."""
    arguments = ast.parse(f"def function{line[line.index('(') :]}: pass").body[0].args
    written = [ast.unparse(default) for default in arguments.defaults]
    defaults = [None] * (len(arguments.args) - len(written)) + written
    positional = [(argument.arg, default) for argument, default in zip(arguments.args, defaults, strict=True)]
    keywords = {
        (argument.arg, default and ast.unparse(default))
        for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    }
    if arguments.kwarg:
        keywords.add(("**", None))
    return positional, keywords


def keeps(line, released):
    """Whether a line of the list allows every use that a released line did."""
    if released.startswith("seqloader "):
        return line.split()[:2] == released.split()[:2] and set(released.split()) <= set(line.split())
    if "(" not in released:
        return line.partition("(")[0] == released
    if not line.startswith(released[: released.index("(") + 1]):
        return False
    positional, keywords = parameters_of(line)
    old_positional, old_keywords = parameters_of(released)
    if positional[: len(old_positional)] != old_positional:
        return False
    others = {*positional[len(old_positional) :], *keywords}
    return old_keywords <= others and all(default or name == "**" for name, default in others - old_keywords)


def test_the_public_surface_has_only_grown_since_the_release():
    surface = list(public_surface())
    released = (FIXTURES / "release_1_0_0" / "public_api.txt").read_text().splitlines()
    assert [old for old in released if not any(keeps(line, old) for line in surface)] == []


def test_only_optional_additions_count_as_growth():
    for line in ("f(a, b=1, *, c=2, d=3)", "f(a, b=1, c=2)", "f(a, b=1, d=None, *, c=2)"):
        assert keeps(line, "f(a, b=1, *, c=2)")
    for line in ("f(a, b=1)", "f(a, b=2, *, c=2)", "f(a, *, b=1, c=2)", "f(a, b=1, *, c=2, d)", "g(a, b=1, *, c=2)"):
        assert not keeps(line, "f(a, b=1, *, c=2)")
    assert keeps("seqloader pack -o --fit", "seqloader pack -o")
    assert not keeps("seqloader pack --fit", "seqloader pack -o")


FIELDS_V1 = {
    "inputs": tuple(sl.Image("Model", name=codec) for codec in ("zstd", "lz4", "raw", "original")),
    "targets": (sl.Mask("Mask"), sl.Label("Class"), sl.Noise(1)),
}


@pytest.fixture
def shards_v1(tmp_path):
    return shutil.copytree(FIXTURES / "shards_v1", tmp_path / "shards")


@pytest.mark.parametrize("with_indexes", [True, False])
def test_shards_of_format_1_open_whole(shards_v1, with_indexes):
    indexes = {path: path.stat().st_ino for path in shards_v1.glob("*.index")}
    for path in () if with_indexes else indexes:
        path.unlink()
    sequence = sl.TFRecordSequence(shards_v1, 6, "val", **FIELDS_V1)
    pictures, (masks, labels, _) = sequence[0]
    assert [numbers(images) for images in pictures] == [[0, 10, 20, 30, 40, 50]] * 4
    assert {images.shape for images in pictures} == {(6, 2, 3, 3)}
    assert (numbers(masks), labels.tolist()) == (list(range(6)), [1, 0] * 3)
    assert list(sequence.df.Model) == [f"memory://parts/{number}.png" for number in range(6)]
    assert list(sequence.df.Third) == [number / 3 for number in range(6)]
    assert str(sequence.df.When[5].date()) == "2020-01-06"
    np.testing.assert_array_equal(sequence.df.Pose[4], np.eye(2) * 4)
    assert not with_indexes or all(path.stat().st_ino == inode for path, inode in indexes.items())


def test_a_state_of_format_1_resumes(shards_v1):
    stored = json.loads((FIXTURES / "state_v1.json").read_text())
    transform = [sl.RandomFlip(), sl.RandomAffine(), sl.RandomRotate90(), sl.RandomCrop(2), sl.ColorJitter()]
    targets = sl.Label("Class"), sl.Values("Third"), sl.Noise(1)
    sequence = sl.TFRecordSequence(
        shards_v1,
        2,
        inputs=FIELDS_V1["inputs"][0],
        targets=targets,
        sampler=sl.ClassRuns("Class", 3),
        transform=transform,
    )
    sequence.load_state_dict(stored["state"])
    rest = [[thirds.tolist(), noise.ravel().tolist()] for _, (_, thirds, noise) in sequence]
    assert rest == stored["rest"] and len(rest) == 2


if __name__ == "__main__":  # After the surface has grown on purpose.
    (FIXTURES / "public_api.txt").write_text("\n".join(public_surface()) + "\n")
