"""Write reference.md from the public docstrings: python docs/generate_reference.py."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import densefit

PATH = Path(__file__).with_name("reference.md")
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)", re.MULTILINE)


def format_signature(name: str, function: Any) -> str:
    """Return the parameters and their defaults. The docstring describes their types."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    plain = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    signature = re.sub(
        r"ReadOptions\(.*?shared_with=\(\)\)", "ReadOptions()", str(inspect.Signature(plain))
    )
    return f"`{name}{signature}`"


def format_section(match: re.Match[str]) -> str:
    title, body = match.groups()
    entries = [" ".join(entry.split()) for entry in re.split(r"\n(?=    \S)", body)]
    if title in ("Returns", "Yields"):
        return f"**{title}:** {' '.join(entries)}\n"
    heading = {"Args": "Parameter", "Attributes": "Attribute", "Raises": "Raises"}[title]
    rows = (entry.replace("|", "\\|").split(": ", 1) for entry in entries)
    return f"| {heading} | |\n|---|---|\n" + "".join(
        f"| `{name}` | {text} |\n" for name, text in rows
    )


def format_docstring(value: Any) -> str:
    return SECTION.sub(format_section, inspect.getdoc(value) or "").strip()


def list_members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the documented methods and properties that densefit itself defines.

    As in Sphinx, `:meta private:` in a docstring marks a member that only other modules call.
    """
    owners = [base for base in reversed(cls.__mro__) if base.__module__.startswith("densefit")]
    for name in sorted({name for owner in owners for name in vars(owner) if name[0] != "_"}):
        member = getattr(cls, name, None)
        function = member.fget if isinstance(member, property) else member
        if (
            inspect.isroutine(function)
            and function.__doc__
            and ":meta private:" not in function.__doc__
            and function.__module__.startswith("densefit")
        ):
            yield name, member


def generate_blocks() -> Iterator[str]:
    yield "# API reference"
    yield "Every name is imported from `densefit`. `make docs` generates this page."
    yield " · ".join(f"[{name}](#{name.lower()})" for name in densefit.__all__)
    seen: dict[object, str] = {}
    for name in densefit.__all__:
        value = getattr(densefit, name)
        yield f"## {name}"
        if "Args:" in value.__doc__:
            yield format_signature(name, value)
        yield format_docstring(value)
        members = dict(list_members(value)) if isinstance(value, type) else {}
        if shared := {key: seen[member] for key, member in members.items() if member in seen}:
            yield (
                "Also: "
                + ", ".join(f"[`{key}`](#{anchor})" for key, anchor in shared.items())
                + "."
            )
        properties = []
        for key, member in members.items():
            if key in shared:
                continue
            is_property = isinstance(member, property)
            seen[member] = name.lower() if is_property else f"{name}{key}".lower()
            if is_property:
                properties.append(f"| `{key}` | {' '.join(member.__doc__.split())} |")
        if properties:
            yield "\n".join(["| Property | |", "|---|---|", *properties])
        for key, member in members.items():
            if key not in shared and not isinstance(member, property):
                yield from (
                    f"### {name}.{key}",
                    format_signature(key, member),
                    format_docstring(member),
                )


def generate_reference() -> str:
    return "\n\n".join(generate_blocks()) + "\n"


if __name__ == "__main__":
    PATH.write_text(generate_reference(), encoding="utf-8")
