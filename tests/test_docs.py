"""The manual: its examples run, and its links lead somewhere."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import streamsel as ss

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    blocks = FENCE.findall(page.read_text(encoding="utf-8"))
    return [code for skipped, language, code in blocks if language == "python" and not skipped]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def modules_with_examples():
    for folder, package in (("streamsel", ()), ("connectors", ("streamsel",))):
        for path in sorted((ROOT / folder).rglob("*.py")):
            if ">>> " in path.read_text(encoding="utf-8"):
                yield ".".join([*package, *path.relative_to(ROOT).with_suffix("").parts])


def named(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=named)
def test_a_pages_examples_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(examples(page)), encoding="utf-8")
    ran = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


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


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    parts = (ss, ss.connectors, ss.generators, ss.rules, ss.risk, ss.acquire)
    names = [name for part in parts for name in part.__all__]
    assert [name for name in names if not re.search(rf"\b{name}\b", reference)] == []
