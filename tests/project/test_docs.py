"""The manual's links lead somewhere, and its reference names every setting and error code.

tests/python/test_manual.py has the checks that need the Python package.
"""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
MARKDOWN = MarkdownIt().enable("table")


def links(page):
    """The target of each link and image."""
    spans = [span for block in MARKDOWN.parse(page.read_text()) for span in block.children or ()]
    return [span.attrs.get("href") or span.attrs["src"] for span in spans if span.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them from the headings."""
    blocks = MARKDOWN.parse(page.read_text())
    headings = [blocks[i + 1] for i, block in enumerate(blocks) if block.type == "heading_open"]
    titles = ["".join(span.content for span in heading.children) for heading in headings]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        target = page.parent / url.path if url.path else page
        if not url.scheme and (not target.exists() or (url.fragment and url.fragment not in anchors(target))):
            broken.append(link)
    return broken


def sources(*folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*")]
    return "\n".join(path.read_text() for path in files if path.suffix in {".h", ".cpp", ".cu", ".py"})


def header(name):
    """Without its comments."""
    return re.sub("//.*", "", (ROOT / "include" / "railyard" / name).read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_a_missing_file_heading_or_image_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](page.md#d) [3](gone.md) ![4](gone.png)\n```\n# d\n[5](code.md)\n```\n")
    assert broken_links(page) == ["page.md#d", "gone.md", "gone.png"]


def test_the_index_lists_every_page():
    assert {page.name for page in DOCS.glob("*.md")} - set(links(DOCS / "README.md")) == {"README.md"}


def test_the_pages_that_the_source_points_to_exist():
    named = set(re.findall(r"docs/([\w-]+\.md)", sources("src", "include", "python", "benchmarks", "examples")))
    assert named
    assert {name for name in named if not (DOCS / name).exists()} == set()


def test_the_settings_page_has_a_row_for_each_field_of_config_and_no_other():
    config = re.search(r"struct Config \{(.*?)\n\};", header("config.h"), re.DOTALL)[1]
    rows = re.findall(r"^\| `([a-z_]+)` \| (?:`RAILYARD_\w+` )?\|", (DOCS / "settings.md").read_text(), re.MULTILINE)
    assert "peer_timeout" in rows
    assert sorted(rows) == sorted(re.findall(r"(\w+) = [^;]*;", config))


def test_the_settings_page_names_each_variable_that_is_read_and_no_other():
    read = set(re.findall(r'"((?:RAILYARD|UCCL)_[A-Z_]*[A-Z])"', sources("src", "python")))
    assert "RAILYARD_KEY" in read
    assert set(re.findall(r"`((?:RAILYARD|UCCL)_[A-Z_]+)`", (DOCS / "settings.md").read_text())) == read


def test_the_errors_page_gives_each_code_its_number_a_cause_and_a_remedy():
    codes = re.findall(r"^  (\w+) = (\d+),", header("result.h"), re.MULTILINE)
    assert ("peer_lost", "13") in codes
    assert re.findall(r"^\| `(\w+)` \| (\d+) \| .+ \| .+ \|$", (DOCS / "errors.md").read_text(), re.MULTILINE) == codes


@pytest.mark.parametrize("name", ["blocks.h", "config.h", "engine.h", "peer.h", "region.h", "transfer.h"])
def test_the_cpp_reference_names_each_public_function(name):
    public = re.sub(r" private:.*?\n\};", "", header(name), flags=re.DOTALL)
    functions = set(re.findall(r"[>&\w] ([a-z_]+)\(", public))
    assert functions
    spelled = " ".join(re.findall(r"`([^`]+)`", (DOCS / "cpp-api.md").read_text()))
    assert functions - set(re.findall(r"\w+", spelled)) == set()
