"""The two references are whole, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest
import typer.main

from matrix.cli.main import app
from matrix.spec.deployments import DEPLOYMENTS
from matrix.spec.expand import WHOLE_RUN_KEYS
from matrix.spec.leaves import parts_of
from matrix.spec.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_every_key_is_in_the_spec_reference():
    text = prose(ROOT / "docs/spec.md")
    assert [
        key
        for key in (*parts_of(Settings), *DEPLOYMENTS, *WHOLE_RUN_KEYS)
        if f"`{key}`" not in text
    ] == []


def test_every_command_and_flag_is_in_the_command_reference():
    text = (ROOT / "docs/commands.md").read_text("utf-8")
    commands = typer.main.get_command(app).commands
    flags = {
        flag
        for command in commands.values()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--")
    }
    assert len(flags) > 20
    assert [word for word in (*commands, *flags) if not re.search(rf"`{word}[ `]", text)] == []
