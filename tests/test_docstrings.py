"""`help()` on any public name says what it does, and explains each argument in whole sentences."""

import inspect
import re

import pytest
from test_promises import INNER

import seqloader as sl
import seqloader.demo

CALLED_BY_SYNTAX = ("__call__", "__getitem__")
MADE_BY_A_FUNCTION = ("Report", "Stats")  # Their constructors are private.
FEWEST_WORDS = 5


def members_of(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("seqloader")]
    for name in sorted({name for base in ours for name in vars(base)}):
        is_public = name in CALLED_BY_SYNTAX or not (name.startswith("_") or name in INNER)
        member = getattr(cls, name, None)
        if is_public and (inspect.isfunction(member) or isinstance(member, property)):
            yield name, member


def public_items():
    for module in (sl, seqloader.demo):
        for name in module.__all__:
            item = getattr(module, name)
            yield name, item
            if inspect.isclass(item):
                yield from ((f"{name}.{member}", value) for member, value in members_of(item))


def arguments_of(item):
    """The names that a call takes. Those that `**keywords` hands to the base class count too."""
    if isinstance(item, property) or item.__name__ in MADE_BY_A_FUNCTION:
        return []
    function = item.__init__ if inspect.isclass(item) else item
    if not inspect.isfunction(function):
        return []
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            inherited = inspect.signature(item.__base__).parameters.values()
            names += [f"**{parameter.name}", *(other.name for other in inherited if other.kind is other.KEYWORD_ONLY)]
        elif parameter.name != "self":
            names.append(parameter.name)
    return names


def explanations_in(docstring):
    section = docstring.partition("\nArgs:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^    (\S[^:\n]*): (.*(?:\n        .*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def faults_of(item):
    docstring = inspect.cleandoc(item.__doc__ or "")
    summary = docstring.partition("\n")[0]
    faults = []
    if not summary.endswith("."):  # A dataclass without a docstring gets its signature as one.
        faults.append("no summary")
    arguments, explanations = arguments_of(item), explanations_in(docstring)
    for name in arguments:
        text = explanations.get(name)
        if text is None:
            faults.append(f"{name} is not explained")
        elif text[0].islower() or not text.endswith(".") or len(text.split()) < FEWEST_WORDS:
            faults.append(f"{name} is not explained in a sentence")
    return faults + [f"{name} is no argument" for name in explanations if name not in arguments]


def test_every_public_name_has_a_summary_and_explains_each_argument():
    items = dict(public_items())
    assert {"Mask", "TFRecordSequence.show", "RandomFlip.__call__", "Report.ok", "small_unet"} <= items.keys()
    assert {name: faults for name, item in items.items() if (faults := faults_of(item))} == {}


def test_keywords_that_are_handed_on_count_as_arguments():
    assert {"path_or_glob", "**keywords", "cache_limit"} <= set(arguments_of(sl.TFRecordSequence))


@pytest.mark.parametrize(
    ("docstring", "faults"),
    [
        ("Crop.\n\nArgs:\n    size: The window has\n        this size.", []),
        (None, ["no summary", "size is not explained"]),
        ("Crop to `size`.", ["size is not explained"]),
        ("Crop.\n\nArgs:\n    size: as for the other crop.", ["size is not explained in a sentence"]),
        ("Crop.\n\nArgs:\n    side: The window has this size.", ["size is not explained", "side is no argument"]),
    ],
)
def test_the_faults_of_a_docstring_are_found(docstring, faults):
    def crop(size):
        pass

    crop.__doc__ = docstring
    assert faults_of(crop) == faults
