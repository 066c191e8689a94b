"""The notices that ./dev package puts in the wheel."""

import re
import subprocess
import sys

from tests.models.troupe import ROOT


def collect(folder, packages):
    command = [sys.executable, ROOT / "python/notices.py", folder, *packages]
    return subprocess.run(command, capture_output=True, text=True)


def test_each_bundled_package_has_its_notice(tmp_path):
    packages = re.findall(r"BUNDLED_PACKAGES=\(([^)]*)", (ROOT / "dev").read_text())[0].split()
    assert collect(tmp_path, packages).stderr == ""
    assert {path.stem for path in tmp_path.glob("*.txt")} == set(packages)
    assert "Dave Gamble" in (tmp_path / "libcjson-dev.txt").read_text()
    assert (tmp_path / "Apache-2.0").exists()


def test_a_missing_notice_stops_the_build(tmp_path):
    done = collect(tmp_path, ["absent"])
    assert done.returncode and "notice of absent" in done.stderr
