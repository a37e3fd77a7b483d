"""What the docs name must exist."""

import re

import pytest

from tests.builders import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("name", ["access", "install", "operations", "performance", "scheduling"])
def test_the_pages_that_releases_have_named_are_still_there(name):
    assert ROOT / "docs" / f"{name}.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []
