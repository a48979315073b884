import json
import re
from urllib.parse import urlsplit

import pytest

from tests.docs.manual import PAGES, REPO, find_nodes, get_code_blocks


def get_anchors(page):
    titles = (heading.children[0].content for heading in find_nodes(page, "heading"))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for node in find_nodes(page, "link", "image"):
        link = urlsplit(node.attrs.get("href") or node.attrs["src"])
        if not link.scheme:
            target = (REPO / page).parent / link.path if link.path else REPO / page
            assert target.exists(), link.path
            assert not link.fragment or link.fragment in get_anchors(target), link.fragment


@pytest.mark.parametrize("page", PAGES)
def test_json_examples_parse(page):
    assert all(json.loads(example) for example in get_code_blocks(page, "json"))
