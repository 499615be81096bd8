"""The README and the manual: their examples run, and their links lead somewhere."""

import doctest
import importlib
import re
from pathlib import Path

import pytest
from support import scenarios
from support.manual import examples

import pyjaxckpt as ckpt

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Finer rules and figures, beside the code that they are about.
NOTES = [
    *ROOT.glob("pyjaxckpt/**/README.md"),
    *(ROOT / folder / "README.md" for folder in ("benchmarks", "conformance")),
]
PAGES = [*ROOT.glob("*.md"), *MANUAL[1:], *NOTES]


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if examples(page.read_text())], ids=lambda p: p.name
)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "page.py").write_text("\n".join(examples(page.read_text())))
    monkeypatch.chdir(tmp_path)
    (outcome,) = scenarios.finish([scenarios.start("page.py")])
    assert outcome.status == 0, outcome.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_site_lists_every_page():
    listed = set(re.findall(r"(?m) (docs/\S+\.md)$", (ROOT / "mkdocs.yml").read_text()))
    assert listed == {page.relative_to(ROOT).as_posix() for page in MANUAL[1:]}


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    found = re.findall(r"(?m)^(?:::: pyjaxckpt\.|\| `)(\w+)", text)
    assert sorted(found) == sorted(set(ckpt.__all__) - {"__version__"})


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    homes = {"pyjaxckpt", *(f"pyjaxckpt.{home}" for home in ckpt._HOMES.values())}
    results = [doctest.testmod(importlib.import_module(home)) for home in sorted(homes)]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)
