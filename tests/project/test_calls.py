"""Calls point one way. The objects' symbols show it, where shared headers would hide a circle."""

import subprocess
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.models.troupe import BUILD, ROOT
from tests.project.test_includes import layer

SOURCES = sorted(source for top in ("core", "actors") for source in (ROOT / top).rglob("*.c"))


def symbols(source, which):
    folder = BUILD / source.parent.relative_to(ROOT) / ".libs"
    objects = [*folder.glob(f"{source.stem}.o"), *folder.glob(f"*-{source.stem}.o")]
    command = ["nm", "--extern-only", "--just-symbols", which, objects[0]]
    return subprocess.check_output(command, text=True).split()


@pytest.fixture(scope="module")
def callees():
    """For each source, those whose functions or data it uses."""
    home = {name: source for source in SOURCES for name in symbols(source, "--defined-only")}
    return {
        source: {home[name] for name in symbols(source, "--undefined-only") if name in home}
        for source in SOURCES
    }


def test_no_folder_calls_a_later_one(callees):
    calls = [(source, callee) for source in SOURCES for callee in callees[source]]
    assert calls
    assert [call for call in calls if layer(call[0]) < layer(call[1])] == []


def test_the_files_of_actors_make_no_circle(callees):
    among_actors = {s: callees[s] for s in SOURCES if s.is_relative_to(ROOT / "actors")}
    TopologicalSorter(among_actors).prepare()

    source = ROOT / "actors" / "run" / "kernel.c"
    among_actors[next(iter(callees[source]))] = {source}
    with pytest.raises(CycleError):
        TopologicalSorter(among_actors).prepare()


@pytest.mark.parametrize("library", [".libs/libtroupe.so", "plugins/cpu/.libs/troupe-cpu.so"])
def test_no_thread_local_is_reached_by_a_call(library):
    imports = subprocess.check_output(["nm", "--dynamic", "-u", BUILD / library], text=True)
    assert "memcpy" in imports
    assert "__tls_get_addr" not in imports
