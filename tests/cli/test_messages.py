"""The library's messages name parameters, and the command line prints them as flags."""

import ast
import re
from pathlib import Path

import pytest
from typer.main import get_command

import densefit
from densefit.cli import text
from densefit.cli.app import app

PACKAGE = Path(densefit.__file__).parent
FLAGS = {
    flag
    for command in get_command(app).commands.values()
    for parameter in command.params
    for flag in (*parameter.opts, *parameter.secondary_opts)
    if flag.startswith("-")
}
FLAG_PATTERN = re.compile(r"(?<![\w-])(?:--[a-z][a-z-]*|-o\b)")


def list_string_literals(paths):
    """Return every literal and every constant part of an f-string, except docstrings."""
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (
        node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
    )
    return [node.value for node in constants if isinstance(node.value, str)]


def list_modules(*packages):
    return [path for package in packages for path in (PACKAGE / package).rglob("*.py")]


def test_no_library_message_names_a_flag():
    literals = list_string_literals(set(list_modules(".")) - set(list_modules("cli")))
    assert len(literals) > 1000
    assert [literal for literal in literals if FLAG_PATTERN.search(literal)] == []


def test_every_flag_in_a_command_line_message_exists():
    literals = list_string_literals(set(list_modules("cli")) - {Path(text.__file__)})
    assert set(FLAG_PATTERN.findall(" ".join(literals))) <= FLAGS | {"--help"}


@pytest.mark.parametrize("name", [*text._PARAMETERS, *text._RENAMED_FLAGS])
def test_every_parameter_becomes_an_existing_flag(name):
    assert text.format_message(f"`{name}`") in FLAGS


def test_every_parameter_in_a_table_message_becomes_an_existing_flag():
    paths = set(list_modules("reading", "data", "workflows")) - {PACKAGE / "data" / "labels.py"}
    mentions = re.findall(r"`([a-z_]+)(=False)?[`=]", " ".join(list_string_literals(paths)))
    assert ("header", "=False") in mentions
    assert {text.format_message(f"`{name}{value}`") for name, value in mentions} <= FLAGS


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass `header=True` or `header=False`", "pass --header or --no-header"),
        ("pass `decimal=','` or `date_order='dmy'`", "pass --decimal , or --date-order dmy"),
        ("pass `missing=['-200']`", "pass --missing -200"),
        ("`groups`, `output` and `unrelated`", "--group, -o and `unrelated`"),
        ("label '\x1b[2J'", "label '\\x1b[2J'"),
    ],
)
def test_format_message_replaces_parameters_and_control_characters(message, expected):
    assert text.format_message(message) == expected
