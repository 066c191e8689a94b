"""The man pages and the manual agree with the tools, and their links and names exist."""

import re
import subprocess

import pytest

from tests.docs.manual import (
    PAGES,
    TROUPE_1,
    commands,
    man_page_with_current_options,
    options,
)
from tests.models.troupe import COMMAND, ROOT


def test_man_page_has_every_command_and_the_current_options():
    page = TROUPE_1.read_text()
    assert re.findall(r"^\.SS (\S+)", page.replace(r"\-", "-"), re.M) == commands()
    assert page == man_page_with_current_options(), "run: python -m tests.docs.manual"


def test_man_page_of_the_trace_tool_has_its_calls():
    usage = subprocess.check_output([f"{COMMAND}-trace", "--help"], text=True)
    calls = re.findall(r"(troupe-trace .*?) +(?:say|write) ", usage)
    page = TROUPE_1.with_name("troupe-trace.1").read_text().replace(r"\-", "-")
    assert re.search(r"SYNOPSIS\n\.EX\n(.*?)\.EE", page, re.S)[1].splitlines() == calls


def test_manual_names_each_option_and_no_other():
    spellings = [re.match(r"-+[\w-]+", spelling)[0] for spelling, _ in options()]
    named = re.findall(r"(?<=[\s`\[])-+[a-z][\w-]*", (ROOT / "docs/cli.md").read_text())
    assert {*named} - {"--help"} == {*spellings} - {"-h"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_public_names_exist(page):
    text = page.read_text()
    targets = re.findall(r"\]\((?!https:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []

    folders = ("core", "actors", "plugins")
    code = "".join(path.read_text() for name in folders for path in (ROOT / name).rglob("*.[ch]"))
    name = re.compile(r"\b(?:trp|TRP)_\w+")
    assert {*name.findall(text)} - {*name.findall(code)} == set()
