"""The manual's and the docstrings' examples run, and its links lead somewhere."""

import doctest
import importlib
import re
import sys
from pathlib import Path

import pytest
from processes import run

import autoconv

pytest_plugins = "caches"

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "tuning_cache" / "README.md"]
PACKAGE = Path(autoconv.__file__).parent


def with_examples(paths):
    return [pytest.param(p, id=p.name) for p in sorted(paths) if ">>>" in p.read_text("utf-8")]


@pytest.mark.parametrize("page", with_examples(PAGES))
def test_page_examples(page, cache):
    for optional in re.findall(r">>> import (torch|dask)", page.read_text("utf-8")):
        pytest.importorskip(optional)
    # In a process and cache of its own, since an example may tune.
    code = f"import doctest; print(*doctest.testfile({str(page)!r}, False, encoding='utf-8'))"
    report = run([sys.executable, "-c", code]).stdout
    assert re.fullmatch(r"0 [1-9]\d*\s*", report), report


@pytest.mark.parametrize("source", with_examples(PACKAGE.rglob("*.py")))
def test_docstring_examples(source):
    parts = source.relative_to(PACKAGE.parent).with_suffix("").parts
    if "torch" in parts:
        pytest.importorskip("torch")
    failed, tried = doctest.testmod(importlib.import_module(".".join(parts)))
    assert tried and not failed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text("utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
