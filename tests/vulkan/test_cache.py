"""The folder of compiled shaders."""

import os
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.models.troupe import ROOT
from tests.plugins.devices import DeviceRuntime, parse
from tests.vulkan.test_behaviour import assert_runs_right, rows

THREE = parse("""(float[n, 16] x, float[n, 16] z) => (float[n, 16] y, float[n, 1] s, float[16] t)
    { y = Softmax(x)    s = ReduceMax<axes = [1]>(z)
      t = ReduceMin<axes = [0], keepdims = 0>(y) }""")


def load_and_run(folder):
    with DeviceRuntime(f"vulkan:cache={folder}") as runtime, runtime.load(THREE) as model:
        assert_runs_right(model, THREE, x=rows(3), z=rows(3))


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_size) for path in folder.iterdir()}


@pytest.fixture
def inspect(troupe, tmp_path):
    (tmp_path / "three.onnx").write_bytes(THREE)
    return lambda folder, **options: troupe(
        "inspect", tmp_path / "three.onnx", "--device", f"vulkan:0,cache={folder}", **options
    )


def test_a_second_load_compiles_nothing_and_gives_the_driver_its_data(spy, tmp_path):
    folder = tmp_path / "new"
    spy.take("filled_caches")
    load_and_run(folder)
    first = stamps(folder)
    assert (len(first), spy.take("filled_caches")) == (3, [0])
    load_and_run(folder)
    assert (stamps(folder), spy.take("filled_caches")) == (first, [3])


def test_files_that_are_not_ours_never_reach_the_driver_and_are_replaced(spy, tmp_path):
    load_and_run(tmp_path)
    cut, swapped, pipe = sorted(tmp_path.iterdir())
    swapped.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:-1])
    pipe.unlink()
    os.mkfifo(pipe)
    spy.take("filled_caches")
    for expected in (0, 3):
        load_and_run(tmp_path)
        assert spy.take("filled_caches") == [expected]


def test_a_new_shader_clears_out_only_shaders_that_lay_unused(tmp_path):
    load_and_run(tmp_path)
    missing, *used = sorted(tmp_path.iterdir())
    missing.unlink()
    stale = ["10005-0000-0123456789abcdef.shader", "0123456789abcdef.partial"]
    foreign, recent = ["water.shader", "film.partial"], "10de-2330-0123456789abcdef.shader"
    for name in [*stale, *foreign, *(path.name for path in used), recent]:
        (tmp_path / name).touch()
        then = time.time() - (29 if name == recent else 31) * 86400
        os.utime(tmp_path / name, (then, then))
    load_and_run(tmp_path)
    assert set(tmp_path.iterdir()) == {missing, *used, *(tmp_path / n for n in (*foreign, recent))}


def test_processes_share_a_folder(inspect, spy, tmp_path):
    folder = tmp_path / "shared"
    with ThreadPoolExecutor(3) as threads:
        assert [each.returncode for each in threads.map(inspect, [folder] * 3)] == [0] * 3
    assert [path.suffix for path in folder.iterdir()] == [".shader"] * 3
    spy.take("filled_caches")
    load_and_run(folder)
    assert spy["filled_caches"] == 3


def test_a_folder_that_takes_no_file_costs_only_time(inspect, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    # The driver and the layers keep files of their own.
    alone = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true", "VK_INSTANCE_LAYERS": ""}
    assert inspect(tmp_path / "full", preexec_fn=limit_files, env=alone).returncode == 0
    assert stamps(tmp_path / "full") == {}


def test_a_folder_that_cannot_be_made_is_refused(inspect, tmp_path):
    assert "as a cache folder: Not a directory" in inspect(tmp_path / "three.onnx").stderr
    assert "as a cache folder: No such file" in inspect(tmp_path / "a" / "b").stderr
    assert "bad option 'cache='" in inspect("").stderr


def test_loads_at_once_compile_a_shader_once(spy):
    with DeviceRuntime("vulkan") as runtime, ThreadPoolExecutor(4) as threads:
        spy.take("pipelines")
        models = list(threads.map(runtime.load, [THREE] * 4))
        assert spy["pipelines"] == 3
        for model in models:
            with model:
                assert_runs_right(model, THREE, x=rows(3), z=rows(3))


def test_the_reader_lets_no_damage_through(tmp_path):
    sources = ["tests/vulkan/damage.c", "plugins/vulkan/cache.c", "plugins/vulkan/support.c"]
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GNU_SOURCE"]
    flags += ["-I.", "-Icore/include", '-DPACKAGE_VERSION=""']
    subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "damage"], cwd=ROOT, check=True)
    subprocess.run([tmp_path / "damage"], cwd=tmp_path, check=True)
