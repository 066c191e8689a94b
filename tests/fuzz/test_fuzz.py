"""Fuzzes each target under ASan and UBSan: briefly, or for TROUPE_FUZZ_SECONDS."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fuzz.seeds import (
    json_seeds,
    npy_seeds,
    onnx_seeds,
    runnable_seeds,
    trace_seeds,
    value_seeds,
)
from tests.models.troupe import BUILD, ROOT
from tests.ops import test_classical, test_microsoft, test_quantized
from tests.ops.nodes import Dice

CLANG = ["clang", "-O1", "-g1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
CLANG += [f"-I{ROOT / folder}" for folder in (".", "core", "core/include")]
CLANG += ["-D_GNU_SOURCE", '-DPACKAGE_VERSION=""', f'-DVIEWER_DIR="{ROOT}/tools/viewer"']
CLANG += ['-DPLUGINS_FROM_LIBDIR="."', '-DPLUGINS_FROM_BINDIR="."']


def models_to_run():
    _, microsoft_nodes = test_microsoft.each_family.args
    makers = [*microsoft_nodes, test_classical.forest, test_quantized.microsoft_node]
    nodes = [make(Dice(seed)) for make in makers for seed in range(4)]
    quantized = [test_quantized.residual_block(Dice(seed))[0] for seed in range(4)]
    models = [node.model(1).SerializeToString() for node in nodes] + quantized
    return runnable_seeds() + [model for model in models if len(model) < 8000]


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")

    def compile_source(source):
        output = folder / "_".join(source.relative_to(ROOT).with_suffix(".o").parts)
        subprocess.run([*CLANG, "-c", source, "-o", output], check=True)
        return output

    patterns = ("core/**/*.c", "actors/**/*.c", "tools/*.c", "tools/trace/*.c")
    sources = [path for pattern in patterns for path in ROOT.glob(pattern) if path.stem != "main"]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(compile_source, sources))


@pytest.mark.parametrize(
    ("target", "seeds", "trials"),
    [
        ("model", onnx_seeds, 100_000),
        ("model", json_seeds, 100_000),
        ("npy", npy_seeds, 100_000),
        ("run", models_to_run, 10_000),
        ("value", value_seeds, 50_000),
        ("trace", trace_seeds, 20_000),
    ],
)
def test_fuzz(objects, target, seeds, trials, tmp_path):
    libraries = ["-lprotobuf-nanopb", "-lcjson", "-lpcre2-8", "-lutf8proc", "-lm"]
    names = [target, "mutate"] if target == "run" else [target]
    sources = [ROOT / f"tests/fuzz/{name}.c" for name in names]
    build = [*CLANG, *sources, *objects, *libraries, "-o", target]
    subprocess.run(build, cwd=tmp_path, check=True)
    (tmp_path / "troupe-cpu.so").symlink_to(BUILD / "plugins/cpu/.libs/troupe-cpu.so")
    (tmp_path / "corpus").mkdir()
    for index, seed in enumerate(seeds()):
        (tmp_path / "corpus" / str(index)).write_bytes(seed)

    seconds = os.environ.get("TROUPE_FUZZ_SECONDS")
    length = f"-max_total_time={seconds}" if seconds else f"-runs={trials}"
    fuzz = [tmp_path / target, "corpus", "-seed=1", "-timeout=60", length]
    result = subprocess.run(fuzz, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, f"the input is in {tmp_path}\n{result.stderr[-6000:]}"
