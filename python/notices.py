"""Copies Debian packages' copyright files, and the licences that they cite, into a folder.

notices.py FOLDER PACKAGE...
"""

import re
import shutil
import sys
from pathlib import Path

SHARE = Path("/usr/share")


def collect(folder: Path, packages: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for package in packages:
        notice = SHARE / "doc" / package / "copyright"
        if not notice.is_file():
            sys.exit(f"The wheel must carry the notice of {package}, but {notice} is missing.")
        shutil.copyfile(notice, folder / f"{package}.txt")
        cited = re.findall(r"common-licenses/([\w.-]*\w)", notice.read_text(errors="replace"))
        for licence in (SHARE / "common-licenses").iterdir():
            if licence.name in cited:
                shutil.copyfile(licence, folder / licence.name)


if __name__ == "__main__":
    collect(Path(sys.argv[1]), sys.argv[2:])
