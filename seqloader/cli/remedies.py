"""The library's messages with the running command's flags in place of Python's keywords."""

import ast
import re
import shlex
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

_TEXT = r""""[^"]*"|'[^']*'"""
_LITERAL = rf"""{_TEXT}|\{{(?:{_TEXT}|[^}}"'])*\}}|\[(?:{_TEXT}|[^]"'])*\]|\([^)]*\)|-?\w+(?:\.\d+)?"""
_KEYWORD = re.compile(rf"(?<![^\s(])(?P<name>[a-z_]+)=(?P<value>{_LITERAL})?(?![\w/\\])")
_FIELD = re.compile(
    rf"(?:[a-z]+=)?(?:sl\.)?\b(?P<type>Image|Mask)\((?P<column>{_TEXT})?(?:, )?(?P<mode>{_TEXT})?(?:, )?"
    rf"(?P<keywords>(?:[a-z_]+=(?:{_LITERAL})?(?:, )?)*)\)"
)
_SETTLE = re.compile(r"Pass \w*transform= with what prepares .*")
_FLAG_NAMES = {"patterns": "pattern", "columns": "field", "fields": "field"}
_UNSTATED = object()  # as in "pass group=", or where the value is only a sketch


def with_flags(message: str, arguments: Namespace) -> str:
    """Keywords for which the command has no flag stay as they are."""
    if "no_transforms" in arguments:
        message = _SETTLE.sub("If it only augments, pass --no-transforms, and else use sl.Predictor.", message)
    message = _FIELD.sub(lambda call: _field_flags(call, arguments) or call[0], message)
    return _KEYWORD.sub(lambda keyword: _flags(keyword, arguments) or keyword[0], message)


def pattern_flags(patterns: Mapping[str, str]) -> str:
    return _named_flags("--pattern", patterns)


def _named_flags(flag: str, values: Mapping[str, Any]) -> str:
    return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in values.items())


def _field_flags(call: re.Match[str], arguments: Namespace) -> str | None:
    flags = [_flags(keyword, arguments) for keyword in _KEYWORD.finditer(call["keywords"])]
    if None in flags:
        return None
    kinds = getattr(arguments, "kinds", {})
    column, kind = _value(call["column"]), "mask"
    if call["type"] == "Image":
        kind = _value(call["mode"] or "'rgb'")
    if kinds.get(column, kind) != kind:  # One --field ends the detection of the others, so all are named.
        flags[:0] = [f"--field {shlex.quote(f'{name}:{kind}')}" for name, kind in {**kinds, column: kind}.items()]
    return " ".join(map(str, flags))


def _flags(keyword: re.Match[str], arguments: Namespace) -> str | None:
    name, value = _FLAG_NAMES.get(keyword["name"], keyword["name"]), _value(keyword["value"])
    if name not in arguments:
        return None
    flag = "--" + name.replace("_", "-")
    if value is _UNSTATED or keyword.string.startswith(" is ", keyword.end()):  # The latter quotes what was passed.
        return f"{flag} {keyword['value'] or ''}".rstrip()
    if value is True:
        return flag
    if value is False:
        return "--no-" + flag[2:]
    if value is None:
        return f"{flag} none"
    if name == "ids":
        return f"{flag} {shlex.quote(str(value))}"
    if isinstance(value, dict):
        return _named_flags(flag, value)
    if not isinstance(value, list | tuple):
        value = [value]
    if name == "field":
        return " ".join(f"{flag} {shlex.quote(str(item))}" for item in value)
    return shlex.join([flag, *map(str, value)])


def _value(literal: str | None) -> Any:
    try:
        return ast.literal_eval(literal or "")
    except (ValueError, SyntaxError, TypeError):
        return _UNSTATED
