"""Print results on standard output, with control characters in user text escaped."""

import json
from collections.abc import Sequence

import msgspec
from rich.console import Console
from rich.text import Text

from densefit.cli.text import format_message
from densefit.formatting import escape_control_characters
from densefit.scores import ScoreTable


def print_line(line: str = "", style: str = "") -> None:
    Console(soft_wrap=True).print(Text(escape_control_characters(line), style))


def print_json(result: object) -> None:
    print(json.dumps(msgspec.to_builtins(result), indent=2))


def print_facts(facts: Sequence[tuple[str, str]]) -> None:
    width = max(len(title) for title, _ in facts)
    for title, fact in facts:
        line = Text.assemble((title.ljust(width), "bold"), "  ", format_message(fact))
        Console(soft_wrap=True).print(line)


def print_scores(scores: ScoreTable) -> None:
    heading, *rows, footnote = scores.format_lines()
    print_line(heading, "bold")
    for row in rows:
        print_line(row)
    print_line(footnote, "dim")
