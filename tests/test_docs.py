"""The API reference is current and complete, and every link in the manual resolves."""

import inspect
import re
import runpy
from annotationlib import Format
from pathlib import Path

import pytest

import densefit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))


def test_reference_is_current():
    actual = GENERATOR["PATH"].read_text(encoding="utf-8")
    assert actual == GENERATOR["generate_reference"](), "run `make docs`"


@pytest.mark.parametrize("name", densefit.__all__)
def test_docstrings_name_every_parameter(name):
    value = getattr(densefit, name)
    is_class = isinstance(value, type)
    functions = dict(GENERATOR["list_members"](value)) if is_class else {}
    if not is_class or "Args:" in value.__doc__:
        functions[name] = value
    assert not value.__doc__.startswith(f"{name}("), "a dataclass without a docstring"
    for function_name, function in functions.items():
        if not isinstance(function, property):
            parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
            words = {"self", *re.findall(r"\w+", inspect.getdoc(function))}
            assert set(parameters) <= words, function_name


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link
