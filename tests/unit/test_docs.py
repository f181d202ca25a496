"""The manual's links lead somewhere, the messages that it quotes are the real ones, and its exercise works."""

import inspect
import re
import tomllib

import pytest

from hullbox.engine.pools import sizing
from tests.harness.example import ROOT

CONTRIBUTING = ROOT / ".github/CONTRIBUTING.md"
PAGES = sorted(
    [ROOT / "README.md", ROOT / "conformance/README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob(".github/*.md")]
)


def prose_of(page):
    """Return a page without its code blocks, in which a comment would look like a heading."""
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """Return the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return False
    return not anchor or anchor in anchors_of(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    links = re.findall(r"\]\(([^)\s]+)\)", prose_of(page))
    relative_links = [link for link in links if "://" not in link]
    assert [link for link in relative_links if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_message_that_troubleshooting_quotes_is_in_the_source():
    """A quotation is a line that starts with `>`. An ellipsis in it stands for a part that varies."""
    source = "".join(path.read_text() for package in ("core", "compat") for path in ROOT.glob(f"{package}/**/*.py"))
    # A long message is written as adjacent string literals, one on each line.
    source = re.sub(r'"\n\s*f?"', "", source)
    quotations = re.findall(r"^> (.+)$", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    fixed_parts = [part.strip(" .") for quotation in quotations for part in quotation.split("…")]
    assert fixed_parts
    assert [part for part in fixed_parts if part not in source] == []


def run_exercise(sizing_source):
    """Run the test that CONTRIBUTING.md shows, against this source for the module `sizing`."""
    (snippet,) = re.findall(r"^```python\n(.*?)^```$", CONTRIBUTING.read_text(), re.DOTALL | re.MULTILINE)
    names = {"__name__": __name__}
    exec(sizing_source, names)
    exec(snippet, names)
    names["test_a_miss_adds_two_vms"]()


def test_the_contributors_exercise_fails_until_the_change_that_the_page_gives():
    source = inspect.getsource(sizing)
    with pytest.raises(AssertionError):
        run_exercise(source)
    old, new = re.search(r"change `(.+?)` to `(.+?)`", CONTRIBUTING.read_text()).groups()
    assert source.count(old) == 1
    run_exercise(source.replace(old, new))


def test_the_architecture_page_has_the_layers_that_import_linter_checks():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = [contract["layers"] for contract in contracts if contract["type"] == "layers"]
    checked = {name: number for number, layer in enumerate(layers, 1) for name in re.findall(r"hullbox\.(\w+)", layer)}
    rows = re.findall(r"^\| (\d+) \| (.+?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert {name: int(number) for number, cell in rows for name in re.findall(r"`(\w+)`", cell)} == checked
