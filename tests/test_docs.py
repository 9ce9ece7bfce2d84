"""The manual: its examples do what it shows, and its links lead somewhere.

A `text` block whose nearest block above is Python shows what that code prints. `<!-- not run -->`
on the line above a block exempts it, and `<!-- warns: some words -->` announces a page's warning.
"""

import doctest
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import streamsel as ss

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    found = FENCE.findall(page.read_text(encoding="utf-8"))
    return [(None if skipped else language, text) for skipped, language, text in found]


def examples(page):
    return [code for language, code in blocks(page) if language == "python"]


def outputs(page):
    """Each block of output, with the code that prints it."""
    pairs = pairwise(blocks(page))
    return {code: text for (a, code), (b, text) in pairs if (a, b) == ("python", "text")}


def trimmed(text):
    return "\n".join(line.rstrip() for line in text.strip("\n").splitlines())


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def modules_with_examples():
    for path in (ROOT / "streamsel").rglob("*.py"):
        if ">>> " in path.read_text(encoding="utf-8"):
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts)


def named(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=named)
def test_a_pages_examples_run_in_order_and_print_what_it_shows(page, tmp_path):
    script = 'print(end="\\f")\n'.join(examples(page))
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    ran = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    shown = outputs(page)
    for code, printed in zip(examples(page), ran.stdout.split("\f"), strict=True):
        if code in shown:
            assert trimmed(printed) == trimmed(shown[code])
    announced = re.findall(r"<!-- warns: (.*) -->", prose(page))
    warned = re.findall(r"\w*Warning: .*", ran.stderr)
    assert [line for line in warned if not any(words in line for words in announced)] == []
    assert [words for words in announced if not any(words in line for line in warned)] == []


@pytest.mark.parametrize("module", sorted(set(modules_with_examples())))
def test_a_modules_examples_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def referenced():
    """The dotted names in the reference's code spans. In "`module`: `a`, `b`", a is module.a."""
    for line in prose(ROOT / "docs" / "reference.md").splitlines():
        module = None
        for name, colon in re.findall(r"`([\w.]*)[^`]*`(:?)", line):
            name = re.sub(r"^ss\.", "streamsel.", name)
            if name.startswith("streamsel."):
                module = name if colon else None
                yield name
            elif module and name:
                yield f"{module}.{name}"


def test_the_reference_names_what_exists_and_all_of_the_top_level():
    names = set(referenced())
    for name in names:
        pkgutil.resolve_name(name)
    assert {f"streamsel.{name}" for name in ss.__all__} - names == set()


@pytest.mark.parametrize("name", ["select", "Model", "Selector"])
def test_the_reference_has_every_option_and_member(name):
    sections = prose(ROOT / "docs" / "reference.md").split("\n## ")
    section = next(text for text in sections if re.match(rf"`ss\.{name}\b", text))
    spans = " ".join(re.findall(r"`([^`]*)`", section))
    value = getattr(ss, name)
    expected = [] if name == "Model" else list(inspect.signature(value).parameters)
    if name != "select":
        expected += [member for member in vars(value) if not member.startswith("_")]
    assert set(expected) - set(re.findall(r"\w+", spans)) == set()
