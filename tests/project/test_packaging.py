"""What `make install` and `make dist` give, and the examples as a user would run them."""

import os
import re
import shutil
import subprocess

import pytest

from tests.models.troupe import BUILD, ROOT

DIGITS = ROOT / "examples" / "digits.onnx"


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install of this clone, moved from where it was configured to go."""
    folder = tmp_path_factory.mktemp("install")
    output_of("make", "-C", BUILD, "install", f"DESTDIR={folder / 'stage'}")
    [command] = folder.glob("stage/**/bin/troupe")
    return command.parents[1].rename(folder / "moved")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    output_of("make", "-C", BUILD, "dist-gzip", "distdir=checked")
    output_of("tar", "-xf", BUILD / "checked.tar.gz", "-C", folder)
    (BUILD / "checked.tar.gz").unlink()
    return folder / "checked"


def test_building_in_the_source_folder_and_cleaning_leaves_it_as_it_was(unpacked, tmp_path):
    source = shutil.copytree(unpacked, tmp_path / "source")
    output_of("./configure", "CFLAGS=-O0", cwd=source)
    output_of("make", "tools/troupe-trace", cwd=source)
    assert output_of(source / "tools" / "troupe-trace", "--version").startswith("troupe-trace")
    output_of("make", "distclean", cwd=source)
    assert files_in(source) == files_in(unpacked)


def test_first_program_builds_and_runs_against_a_moved_install(prefix, tmp_path):
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig"),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    flags = output_of("pkg-config", "--cflags", "--libs", "troupe", env=environment).split()
    output_of("cc", ROOT / "examples" / "first.c", "-o", tmp_path / "first", *flags)
    assert output_of(tmp_path / "first", DIGITS, env=environment) == "That is a 7.\n"


def test_cmake_finds_both_libraries_in_a_moved_install(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(first C)
        find_package(troupe 0.1 REQUIRED)
        foreach(kind troupe static)
            add_executable(with-${{kind}} "{ROOT}/examples/first.c")
            target_link_libraries(with-${{kind}} troupe::${{kind}})
        endforeach()""")
    output_of("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    output_of("cmake", "--build", "build", cwd=tmp_path)
    for name in ("with-troupe", "with-static"):
        assert output_of(tmp_path / "build" / name, DIGITS) == "That is a 7.\n"


def test_static_library_needs_no_file_and_has_only_the_api_global(prefix, tmp_path):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = output_of("pkg-config", "--cflags", "--libs", "troupe-static", env=environment).split()
    output_of("cc", ROOT / "examples" / "first.c", "-o", tmp_path / "first", *flags)
    assert "troupe" not in output_of("ldd", tmp_path / "first")
    assert output_of(tmp_path / "first", DIGITS) == "That is a 7.\n"

    static = output_of("nm", "-g", "--defined-only", "-j", prefix / "lib" / "libtroupe-static.a")
    shared = output_of("nm", "-D", "--defined-only", "-j", prefix / "lib" / "libtroupe.so")
    assert set(static.split()) == set(shared.split())


def test_installed_command_uses_the_installed_plugin(prefix):
    assert str(prefix) in output_of(prefix / "bin" / "troupe", "devices", "--json")


def test_library_exports_what_its_headers_declare_and_no_more(prefix):
    symbols = output_of("nm", "-D", "--defined-only", "-j", prefix / "lib" / "libtroupe.so")
    headers = [path for path in (prefix / "include").rglob("*.h") if path.name != "plugin.h"]
    text = "".join(path.read_text() for path in headers)
    assert set(symbols.split()) == set(re.findall(r"^TRP_API [^(]*?(trp_\w+)\(", text, re.M))


def test_library_never_prints_exits_or_aborts(prefix):
    forbidden = re.compile(r"(__)?(abort|_?exit|assert_fail|v?f?printf|f?puts|perror)(_chk)?(@|$)")
    for library in (prefix / "lib").rglob("*.so"):
        if library.name == "troupe-vulkan.so":
            continue  # The shader compiler inside it asserts and prints: see docs/vulkan.md.
        needed = output_of("nm", "-D", "--undefined-only", "-j", library).split()
        assert [name for name in needed if forbidden.match(name)] == [], library.name


def test_each_command_has_a_man_page_that_formats_cleanly(prefix):
    for command in (prefix / "bin").iterdir():
        page = prefix / "share" / "man" / "man1" / f"{command.name}.1"
        assert output_of("groff", "-man", "-ww", "-z", page, stderr=subprocess.STDOUT) == ""


def test_library_has_a_versioned_soname(prefix):
    assert "[libtroupe.so.0]" in output_of("readelf", "-d", prefix / "lib" / "libtroupe.so")


def test_tarball_holds_every_tracked_file(unpacked):
    tracked = set(output_of("git", "ls-files", cwd=ROOT).splitlines())
    assert tracked - files_in(unpacked) == {".gitignore", ".ci/run"}


def test_demo_reads_the_samples_and_takes_both_exits():
    report = output_of(BUILD / "examples" / "digits", DIGITS, DIGITS.with_suffix(".txt"))
    right, total, early = map(int, re.findall(r"(\d+) of (\d+) right; (\d+) left", report)[0])
    assert right == total
    assert 0 < early < total
