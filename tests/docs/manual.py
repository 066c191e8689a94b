"""Reads the manual's listings, and writes the options of troupe(1) from the command's own help.

python -m tests.docs.manual    # after changing an option
"""

import re
import subprocess
from pathlib import Path

from tests.models.troupe import COMMAND, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TROUPE_1 = ROOT / "tools" / "man" / "troupe.1"


def listings(page: Path, language: str) -> list[str]:
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def help_of(*command: str) -> str:
    return subprocess.check_output([COMMAND, *command, "--help"], text=True)


def commands() -> list[str]:
    return re.findall(r"^  (\S+)", help_of(), re.M)


def options() -> dict[tuple[str, str], list[str]]:
    """From an option's spelling and meaning to the commands that take it."""
    found: dict[tuple[str, str], list[str]] = {}
    for command in commands():
        for option in re.findall(r"^ +(-.*?)  +(.*)", help_of(command), re.M):
            found.setdefault(option, []).append(command)
    return dict(sorted(found.items(), key=lambda entry: len(entry[1])))


def man_page_with_current_options() -> str:
    entries = [
        f".TP\n.B {spelling}\n{meaning}\n.br\n({', '.join(takers)})\n".replace("-", r"\-")
        for (spelling, meaning), takers in options().items()
    ]
    between = re.compile(r"(?<=in parentheses\.\n).*?(?=^\.SH)", re.S | re.M)
    return between.sub(lambda _: "".join(entries), TROUPE_1.read_text())


if __name__ == "__main__":
    TROUPE_1.write_text(man_page_with_current_options())
