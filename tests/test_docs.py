"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import re
import runpy
from importlib import resources
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def examples_in(page):
    """Those marked `py` need a GPU or a file that is not here."""
    return re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("\n".join(examples_in(page)), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*\.md|)(?:#([\w-]+))?\)", PAGES[page]):
        text = PAGES[(page.parent / file).resolve() if file else page]
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in (re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)


def test_the_package_is_marked_as_typed():
    assert (resources.files("directrix") / "py.typed").is_file()


def test_the_list_of_operators_is_current():
    script = runpy.run_path(ROOT / "docs" / "list_operators.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()
