"""Includes point one way, and each public header stands alone."""

import re
import subprocess

import pytest

from tests.models.troupe import ROOT

PUBLIC = ROOT / "core" / "include"
CORE = [
    "base",
    "trace",
    "sched",
    "symbol",
    "backend",
    "tensor",
    "graph",
    "ops",
    "import",
    "compile",
]
ACTORS = ["memory", "run", "model", "serve", "eager", "trace"]
LAYERS = [
    PUBLIC,
    *(ROOT / "core" / name for name in CORE),
    *(ROOT / "actors" / name for name in ACTORS),
    ROOT / "tools",
]


def own_includes(source):
    """The project's files that `source` includes, found as the compiler finds them."""
    plugin_folders = list((ROOT / "plugins").iterdir())
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.MULTILINE):
        folders = (source.parent, PUBLIC, ROOT / "core", ROOT, *plugin_folders)
        found = [(folder / name).resolve() for folder in folders if (folder / name).is_file()]
        yield from found[:1]


def layer(path):
    [index] = [index for index, folder in enumerate(LAYERS) if path.is_relative_to(folder)]
    return index


def may_include(source, header):
    top, second = source.relative_to(ROOT).parts[:2]
    if top == "plugins":
        interface = (PUBLIC / "troupe" / "plugin.h", PUBLIC / "troupe" / "base.h")
        return header in interface or header.is_relative_to(ROOT / top / second)
    if top == "examples":
        return header.is_relative_to(PUBLIC) or header.parent == source.parent
    return any(header.is_relative_to(folder) for folder in LAYERS[: layer(source) + 1])


@pytest.mark.parametrize("folder", ["core", "actors", "tools", "plugins", "examples"])
def test_includes_point_one_way(folder):
    includes = [(s, h) for s in (ROOT / folder).rglob("*.[ch]") for h in own_includes(s)]
    assert includes
    assert [f"{s} includes {h}" for s, h in includes if not may_include(s, h)] == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("core/base/a.c", "core/sched/b.h"),
        ("core/compile/a.c", "actors/run/b.h"),
        ("actors/run/a.c", "actors/model/b.h"),
        ("core/include/troupe/a.h", "core/base/b.h"),
        ("plugins/cpu/a.c", "core/include/troupe/model.h"),
        ("examples/a.c", "core/base/b.h"),
    ],
)
def test_a_backward_include_would_be_caught(source, header):
    assert not may_include(ROOT / source, ROOT / header)


@pytest.mark.parametrize("language", ["gcc -x c -std=c11", "g++ -x c++ -std=c++11"])
@pytest.mark.parametrize("header", sorted(PUBLIC.rglob("*.h")), ids=lambda path: path.name)
def test_public_header_compiles_alone(header, language):
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{PUBLIC}"]
    program = f"#include <{header.relative_to(PUBLIC)}>\n"
    subprocess.run([*language.split(), *flags, "-"], input=program, text=True, check=True)
