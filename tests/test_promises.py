"""The layers of the package, its public surface, and the programs of the last release's manual."""

import argparse
import ast
import inspect
import re

import pytest
from manual import ROOT, programs, run_program

import seqloader as sl
import seqloader.demo
from seqloader.cli import build_parser

PUBLIC_API = ROOT / "tests" / "fixtures" / "public_api.txt"
RELEASED_MANUAL = ROOT / "tests" / "fixtures" / "manual_1_1_0"

# The upgrade steps in CHANGELOG.md that touch a released example, as (program, old line, new line).
REPLACED_LINES = []

# The members that the manual shows. All others are private.
SEQUENCE_METHODS = [
    "callback",
    "close",
    "from_config",
    "get_batch_Models",
    "get_batch_Wireframes",
    "get_config",
    "load_state_dict",
    "on_epoch_end",
    "predictions",
    "rows",
    "save_predictions",
    "scores",
    "set_epoch",
    "show",
    "state_dict",
    "to_tf_dataset",
    "update",
]
SEQUENCE_ATTRIBUTES = ["Model_list", "Wireframe_list", "bsz", "df", "epoch", "indexes", "mode", "replaced", "seed"]
METHODS = {
    "DataSequence": SEQUENCE_METHODS,
    "TFRecordSequence": SEQUENCE_METHODS,
    "Report": ["clean", "save", "to_dict"],
    "Stats": ["to_dict"],
}
NOT_MADE_BY_USERS = ("Report", "Sample", "Stats")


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
                assert part in ("keras", "tfdata", "demo", "cli"), path
            elif name[0] == "seqloader":
                assert layer.get(name[1] if name[1:] else "", len(rows) - 1) <= layer[part], (path, name)


def signature(function):
    parameters = [item.replace(annotation=item.empty) for item in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def public_surface():
    for module in (sl, seqloader.demo):
        for name in sorted(module.__all__):
            item, prefix = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(item) and issubclass(item, Exception):
                yield f"{prefix} is a {', '.join(base.__name__ for base in item.__bases__)}"
            elif name in NOT_MADE_BY_USERS:
                yield prefix
            else:
                yield prefix + signature(item)
            for method in METHODS.get(name, ()):
                yield f"{prefix}.{method}{signature(getattr(item, method))}"
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        yield f"seqloader {command} " + " ".join(flag for action in parser._actions for flag in action.option_strings)


def test_the_public_surface_is_the_promised_one():
    assert list(public_surface()) == PUBLIC_API.read_text().splitlines()


def test_a_sequence_has_the_promised_attributes(make_sequence, df):
    sequence = make_sequence(df[:4])
    assert [name for name in SEQUENCE_ATTRIBUTES if not hasattr(sequence, name)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name.removesuffix(".py.txt") for path in RELEASED_MANUAL.iterdir()))
def test_the_examples_of_the_released_manual_run(name, tmp_path):
    code = (RELEASED_MANUAL / f"{name}.py.txt").read_text()
    for program, old, new in REPLACED_LINES:
        if program == name:
            assert old in code
            code = code.replace(old, new)
    if code in programs().values():
        pytest.skip("the manual still has this program, so test_docs.py runs it")
    run_program(name, code, tmp_path)


if __name__ == "__main__":  # After the surface has changed on purpose.
    PUBLIC_API.write_text("\n".join(public_surface()) + "\n")
