"""Builds the Python package's native parts with the project's own configure and make."""

import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
BUILD = ROOT / "build-wheel"
COMMANDS = ("troupe", "troupe-trace")


class BuildWithMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if not (ROOT / "configure").exists():
            subprocess.run(["autoreconf", "--install"], cwd=ROOT, check=True)
        BUILD.mkdir(exist_ok=True)
        # The package's folder stands for libdir, so troupe/ in it has the plugins.
        folders = ["--libdir=/package", "--bindir=/package/bin"]
        settings = [f"PYTHON={sys.executable}", f"CFLAGS={os.environ.get('CFLAGS', '-O2')}"]
        subprocess.run(["../configure", "--quiet", *folders, *settings], cwd=BUILD, check=True)
        jobs = len(os.sched_getaffinity(0))
        # Packed relocations would keep the wheel from systems with a glibc before 2.36.
        make = ["make", f"-j{jobs}", "PACKED_RELOCATIONS="]
        subprocess.run([*make, "python-parts"], cwd=BUILD, check=True)

        module = Path(self.get_ext_fullpath(extension.name)).resolve()
        parts = {module: BUILD / "python/.libs/_native.so"}
        parts |= {module.parent / "bin" / name: BUILD / "tools" / name for name in COMMANDS}
        for plugin in BUILD.glob("plugins/*/.libs/troupe-*.so"):
            parts[module.parent / "troupe" / plugin.name] = plugin
        for target, built in parts.items():
            subprocess.run(["install", "-D", "--strip", built, target], check=True)

        # A wheel for others needs the notices of what is linked in. ./dev package names them.
        if packages := os.environ.get("TROUPE_NOTICES", "").split():
            script, folder = ROOT / "python/notices.py", module.parent / "licenses"
            subprocess.run([sys.executable, script, folder, *packages], check=True)


[version] = re.findall(r"AC_INIT\(\[troupe\], \[(.*?)\]", (ROOT / "configure.ac").read_text())
setup(
    version=version,
    ext_modules=[Extension("troupe._native", [], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithMake},
    options={"build": {"build_base": BUILD.name}, "bdist_wheel": {"py_limited_api": "cp311"}},
)
