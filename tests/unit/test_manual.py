# SPDX-License-Identifier: Apache-2.0
import pathlib
import re

import pytest

TOP = pathlib.Path(__file__).parents[2]
PAGES = sorted([*TOP.glob("*.md"), *TOP.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text().lower())
    return {re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https:)(.*?)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    index = (TOP / "README.md").read_text().partition("## Manual")[2]
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", index))
    assert listed == {page.name for page in TOP.glob("docs/*.md")}
