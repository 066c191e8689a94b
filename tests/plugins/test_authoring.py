"""What a plugin's author uses: plugin-check, the example, and claiming operators."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
from ctypes import c_int64

import numpy as np
import pytest

from tests.accuracy.test_codes import Weights, tied_model
from tests.eager.c_api import create
from tests.eager.test_programs import Program, lib  # noqa: F401
from tests.models.inputs import sentences
from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import BUILD, DTYPE_NUMBERS, ROOT, TroupeError
from tests.models.zoo import model_path
from tests.ops.nodes import Dice, f32
from tests.plugins.devices import DeviceRuntime, launches, parse, placement

CPU_PLUGIN = BUILD / "plugins" / "cpu" / ".libs" / "troupe-cpu.so"
X = np.random.default_rng(0).standard_normal((3, 5, 4), np.float32)


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    for source in (ROOT / "tests" / "plugins").glob("*.c"):
        target = folder / f"troupe-{source.stem}.so"
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-I{ROOT}/core/include"]
        subprocess.run(["cc", *flags, source, "-o", target, "-lm"], check=True)
    return folder


def test_the_cpu_plugin_takes_every_case_and_passes(troupe):
    result = troupe("plugin-check", CPU_PLUGIN, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["failures"], report["declined"]) == (0, [], 0)
    assert report["passed"] > 800


def test_the_released_plugins_are_tested_unchanged():
    """The tests below prove that sources written for 0.1.0 work only while these are they."""
    folder = ROOT / "tests" / "plugins"
    files = [ROOT / "examples" / "plugin" / "blas.c"]
    files += [folder / "operators.c", folder / "skeleton.h", folder / "vendor.c"]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    assert digest[:16] == "af5eaf972dd3b345"


def test_a_binary_of_the_first_abi_is_told_to_recompile(troupe, tmp_path):
    shutil.copytree(ROOT / "core" / "include", tmp_path, dirs_exist_ok=True)
    header = tmp_path / "troupe" / "plugin.h"
    text = re.sub(r"define TRP_PLUGIN_ABI \d+", "define TRP_PLUGIN_ABI 1", header.read_text())
    header.chmod(0o600)
    header.write_text(text)
    source, target = ROOT / "tests" / "plugins" / "faulty.c", tmp_path / "troupe-faulty.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{tmp_path}", source, "-o", target], check=True)
    result = troupe("plugin-check", target)
    assert result.returncode == 1
    assert "it was built for plugin ABI 1; recompile it" in result.stderr


def test_a_sound_plugin_passes_what_it_claims(troupe, plugins):
    result = troupe("plugin-check", "troupe-faulty.so", cwd=plugins)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "5 passed, 0 failed")


@pytest.mark.parametrize(
    ("fault", "saying"),
    [
        ("value", "scan/long_add/float32: operand 1 at [1, 699] is"),
        ("overrun", "wrote where it must not, 4 bytes from the start of operand 1"),
        ("input", "from the start of operand 0"),
        ("workspace", "wrote outside its workspace"),
    ],
)
def test_a_planted_fault_fails_and_can_be_repeated(troupe, plugins, fault, saying):
    result = troupe("plugin-check", f"{plugins}/troupe-faulty.so:{fault}")
    failure, repeat, _, totals = result.stdout.splitlines()
    assert (result.returncode, totals) == (1, "4 passed, 1 failed")
    assert saying in failure
    again = troupe(*repeat.removeprefix("  to repeat: troupe ").split()).stdout.splitlines()
    assert (again[0], again[-1]) == (failure, "0 passed, 1 failed")


def test_a_crash_names_its_case(troupe, plugins):
    result = troupe("plugin-check", "troupe-faulty.so:crash", cwd=plugins)
    assert result.returncode == -signal.SIGSEGV
    assert "troupe plugin-check troupe-faulty.so:crash scan/one_add/float32" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (
            ["troupe-faulty.so:idle"],
            "nothing ran: the plugin declined every case; to check its own",
        ),
        (["troupe-faulty.so", "sca"], "nothing ran: no case has such a name"),
        (["troupe-operators.so:fast"], "takes no options, but was given 'fast'"),
        (["absent.so"], "plugin absent.so: it does not load"),
    ],
)
def test_checking_nothing_is_a_failure(troupe, plugins, arguments, saying):
    result = troupe("plugin-check", *arguments, cwd=plugins)
    assert result.returncode == 1
    assert saying in result.stderr


SUMS = "(float[2, 700] x) => (float[2, 700] y) <int64 axis = {1}> "
ONE_SUM = SUMS + "{ y = CumSum(x, axis) }"
TWO_SUMS = SUMS + "{ t = CumSum(x, axis) y = CumSum(t, axis) }"
OWN_SUMS = "(float[n, 4] x) => (float[n, m] y) { y = com.example.Sums(x) }"
RELU = "(float[n, 50] x) => (float[n, 50] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("plugin", "graph", "passed", "saying"),
    [
        ("faulty.so", TWO_SUMS, 2, None),
        ("faulty.so:value", ONE_SUM, 0, "y (scan): operand 1 at [1, 699] is"),
        ("faulty.so:merge", TWO_SUMS, 0, "t (scan+scan): operand 1 at [0, 0] is"),
        ("faulty.so", OWN_SUMS, 1, None),
        ("faulty.so:wide", OWN_SUMS, 0, "operand 1, of shape [1, 5], is unwritten at [0, 4]"),
        ("faulty.so:narrow", OWN_SUMS, 0, "must not, 12 bytes from the start of operand 1"),
        ("faulty.so:adds", ONE_SUM, 0, "y (scan): operand 1 at [0, 3] is"),
        ("faulty.so:adds", OWN_SUMS, 0, "FAILED y (custom): operand 1, of shape [1, 4], is unw"),
        ("faulty.so:reads", OWN_SUMS, 0, "operand 1 depends on what it held before"),
        ("faulty.so:silent", OWN_SUMS, 0, "FAILED y (custom): launch failed"),
        ("vendor.so", RELU, 2, None),
        ("vendor.so:ceiling=0.5", RELU, 1, "FAILED the outputs: "),
    ],
)
def test_a_model_shows_what_the_cases_cannot(troupe, plugins, plugin, graph, passed, saying):
    (plugins / "model.onnx").write_bytes(parse(graph))
    result = troupe("plugin-check", f"troupe-{plugin}", "--model", "model.onnx", cwd=plugins)
    assert result.returncode == bool(saying)
    assert (saying or ", 0 failed") in result.stdout
    assert f"{passed} passed" in result.stdout


def test_asking_for_sizes_is_listed_as_such(plugins):
    listed = launches(parse(OWN_SUMS), "--device", "faulty:late", "--plugin-dir", plugins)
    assert [each["method"] for each in listed] == ["size_outputs", None]


def test_a_kernel_that_adds_to_its_output_fails(troupe, plugins):
    result = troupe("plugin-check", "troupe-faulty.so:adds", "scan/long_add", cwd=plugins)
    assert result.returncode == 1 and "operand 1 at [0, 3] is" in result.stdout


CHECK, ON_FAULTY = (
    "plugin-check --model model.onnx troupe-faulty.so",
    "--plugin-dir . --device faulty",
)


@pytest.mark.parametrize(
    ("graph", "command", "saying"),
    [
        (OWN_SUMS, f"{CHECK}:crash", "CRASHED y (custom)"),
        (OWN_SUMS, f"{CHECK}:wide --json", '"passed":0,"failed":1'),
        (OWN_SUMS, f"{CHECK}:idle", "faulty declines it: it is idle"),
        (OWN_SUMS, f"inspect model.onnx {ON_FAULTY}:idle", "faulty declines it: it is idle"),
        (OWN_SUMS, f"{CHECK}:axis", "device 'faulty' described an impossible output"),
        (OWN_SUMS, f"inspect model.onnx {ON_FAULTY}:axis", "described an impossible output"),
        (OWN_SUMS, f"bench model.onnx {ON_FAULTY}:silent", "'out of range', and no reason"),
        (
            OWN_SUMS.replace("float[n, m]", "int64[n, m]"),
            f"inspect model.onnx {ON_FAULTY}",
            "gives 'y' as float32, but the model declares int64",
        ),
    ],
)
def test_a_plugins_fault_is_named(troupe, plugins, graph, command, saying):
    (plugins / "model.onnx").write_bytes(parse(graph))
    result = troupe(*command.split(), cwd=plugins)
    assert result.returncode != 0 and saying in result.stdout + result.stderr


def test_the_cpu_plugins_merged_launches_agree_with_its_single_ones(troupe):
    result = troupe("plugin-check", CPU_PLUGIN, "--model", model_path("minilm"), "--json")
    report = json.loads(result.stdout)
    assert (report["failures"], report["passed"] > 30) == ([], True)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Its folder, built outside the tree against installed headers."""
    stage, folder = tmp_path_factory.mktemp("stage"), tmp_path_factory.mktemp("example")
    install = ["install-pkgincludeHEADERS", "install-pkgconfigDATA", f"DESTDIR={stage}"]
    subprocess.run(["make", "-s", "-C", BUILD, *install], check=True)
    shutil.copytree(ROOT / "examples" / "plugin", folder, dirs_exist_ok=True)
    search = {"PKG_CONFIG_PATH": str(next(stage.rglob("pkgconfig")))}
    subprocess.run(["make", "-C", folder, "CFLAGS=-Werror"], check=True, env=os.environ | search)
    return folder


def test_the_example_is_short_passes_the_check_and_runs_a_model(troupe, example):
    assert len((example / "blas.c").read_text().splitlines()) < 200
    assert troupe("plugin-check", example / "troupe-blas.so").returncode == 0
    path, inputs = model_path("minilm"), sentences(2, 70)
    placed = placement(path.read_bytes(), "--device", "blas", "--plugin-dir", example)
    assert placed.count("blas matmul") >= 36
    with DeviceRuntime("blas", plugins=example) as runtime, runtime.load(path) as model:
        assert_agree(model.run(inputs), reference_session(path).run(None, inputs))


@pytest.mark.parametrize(("bits", "zeros"), [(2, "packed"), (4, None), (8, "packed")])
def test_a_device_without_encodings_gets_plain_weights(example, bits, zeros):
    d = Dice(bits)
    weights = Weights(d, 320, 1001, bits, zeros=zeros)
    graph = tied_model(weights).SerializeToString()
    assert "blas matmul" in placement(graph, "--device", "blas", "--plugin-dir", example)
    with DeviceRuntime("blas", plugins=example) as runtime, runtime.load(graph) as model:
        for count in (4, 1):
            ids, extra = d.indices(0, 1000, 2, count), d.floats(4, 1)
            _, y = model.run({"ids": ids, "extra": extra})
            assert_agree([y], [f32((weights.numbers.T[ids] + extra) @ weights.numbers)])


def test_onednn_passes_the_check(troupe, example):
    report = json.loads(troupe("plugin-check", example / "troupe-onednn.so", "--json").stdout)
    assert (report["failures"], report["passed"] >= 50) == ([], True)


def test_onednn_runs_resnet_with_no_copies_between_convs(example):
    path = model_path("resnet18")
    listed = launches(path.read_bytes(), "--device", "onednn", "--plugin-dir", example)
    placed = [f"{each['device']} {each['primitive']}" for each in listed]
    # The image is transposed; then each conv has one area, its epilogue.
    stem, conv = ["cpu area", "onednn conv", "cpu area", "cpu pool"], ["onednn conv", "cpu area"]
    assert placed[:42] == stem + 19 * conv
    assert listed[3]["fallback"] == "onednn declines this pool (it does only convs and matmuls)"
    inputs = {"image": np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)}
    with DeviceRuntime("onednn", plugins=example) as runtime, runtime.load(path) as model:
        assert_agree(model.run(inputs), reference_session(path).run(None, inputs))


def test_onednn_follows_changing_sizes_and_says_why_it_declines(example):
    graph = parse("""(float[n, 2, h, w] x) => (float[n, 3, i, j] y)
        <float[3, 2, 2, 1] f = {1, 2, 3, 4, 5, 6, -1, -2, -3, 0.5, 0, 2}> {
        y = Conv<pads = [7, 0, 1, 2], strides = [2, 1], dilations = [3, 1]>(x, f) }""")
    session, random = reference_session(graph), np.random.default_rng(0)
    with DeviceRuntime("onednn", plugins=example) as runtime, runtime.load(graph) as model:
        for _ in range(20):
            n, h, w = random.integers(1, [3, 30, 30])
            inputs = {"x": random.standard_normal((n, 2, h, w), np.float32)}
            assert_agree(model.run(inputs), session.run(None, inputs))
    doubles = parse("(double[n, 4] a, double[4, 4] b) => (double[n, 4] y) { y = MatMul(a, b) }")
    with (
        DeviceRuntime("onednn", strict=True, plugins=example) as runtime,
        pytest.raises(TroupeError, match=r"declines this matmul \(it does only float32\)"),
    ):
        runtime.load(doubles)


def test_a_device_that_lacks_a_narrow_type_gets_it_widened(example):
    graph = parse("""(float16[n, 5, 4] x, float16[3] bias) => (float16[n, 5, 3] y)
        <float[4, 3] wide = {1, 2, 3, 4, 5, 6, -1, -2, -3, 0.5, 0, 2}> {
        w = Cast<to = 10>(wide)    p = MatMul(x, w)    y = Add(p, bias) }""")
    placed = placement(graph, "--device", "blas", "--plugin-dir", example)
    assert placed == ["cpu area", "cpu area", "blas matmul", "cpu area", "cpu area"]
    inputs = {"x": X.astype(np.float16), "bias": np.array([1, 2, 3], np.float16)}
    with DeviceRuntime("blas", plugins=example) as runtime, runtime.load(graph) as model:
        assert_agree(model.run(inputs), reference_session(graph).run(None, inputs), 2**-10)


def test_an_eager_call_uses_the_plugins_own_kernel(plugins, lib):  # noqa: F811
    with DeviceRuntime("vendor", plugins=plugins) as runtime:
        stream = create(lib.trp_stream_create, runtime.handle, b"vendor:ceiling=0.75")
        program = Program(lib, [stream], 0)
        dims = (c_int64 * X.ndim)(*X.shape)
        x = lib.trp_array_wrap(stream, DTYPE_NUMBERS[X.dtype], X.ndim, dims, None, X.ctypes.data)
        try:
            program.check(program.op("Relu", x), X.clip(0, 0.75))
        finally:
            lib.trp_stream_destroy(stream)


def test_a_plugin_overrides_layer_normalization(plugins):
    graph = parse("""(float[n, 5, 4] x) => (float[n, 5, 4] y)
        <float[4] scale = {1, 2, 3, 4}, float[4] bias = {0, 1, 0, 1}> {
        t = Tanh(x)    y = LayerNormalization<epsilon = 0.5>(t, scale, bias) }""")
    placed = placement(graph, "--device", "operators", "--plugin-dir", plugins)
    assert placed == ["cpu area", "operators custom"]
    with DeviceRuntime("operators", plugins=plugins) as runtime, runtime.load(graph) as model:
        assert_agree(model.run({"x": X}), reference_session(graph).run(None, {"x": X}))


def test_a_plugin_adds_an_operator_in_its_own_domain(runtime, plugins):
    graph = parse("""(float[n, 5, 4] x) => (float[n, 4] y) {
        t = Transpose<perm = [0, 2, 1]>(x)    s = com.example.RowSum(t)    y = Neg(s) }""")
    with pytest.raises(TroupeError, match=r"com\.example\.RowSum"):
        runtime.load(graph)
    with DeviceRuntime("operators", plugins=plugins) as extended, extended.load(graph) as model:
        for x in (X, X[:1], X[:0]):
            assert_agree(model.run({"x": x}), [-x.sum(1)])


@pytest.mark.parametrize(("device", "ceiling"), [("vendor", np.inf), ("vendor:ceiling=0.75", 0.75)])
def test_a_plugin_takes_whole_subgraphs_and_options(plugins, device, ceiling):
    rounds = " ".join(
        f"m{i} = Mul(r{i}, half) s{i} = Add(m{i}, x) r{i + 1} = Relu(s{i})" for i in range(40)
    )
    graph = parse(f"""(float[n, 5, 4] x) => (float[n, 5, 4] y, float[n, 5, 4] s20)
        <float half = {{0.5}}> {{ r0 = Tanh(x) {rounds} t = Sin(r40) y = Add(t, r0) }}""")
    listed = launches(graph, "--device", device, "--plugin-dir", plugins)
    assert [len(each["nodes"]) for each in listed if each["device"] == "vendor"] == [120, 1]

    value, sums = np.tanh(X), []
    for _ in range(40):
        sums.append(value / 2 + X)
        value = sums[-1].clip(0, ceiling)
    with DeviceRuntime(device, plugins=plugins) as runtime, runtime.load(graph) as model:
        assert_agree(model.run({"x": X}), [np.sin(value) + np.tanh(X), sums[20]])


def test_an_application_adds_operators_that_size_their_outputs():
    result = subprocess.run([BUILD / "examples" / "operators"], capture_output=True, check=True)
    assert result.stdout.split() == [b"9", b"25"]


@pytest.mark.parametrize(
    "devices",
    [
        ["operators,faulty,vendor:ceiling=1,x"],
        ["vendor:ceiling=1,x", "operators", "faulty"],
        ["vendor[ceiling=1,x],faulty:none", "operators"],
    ],
)
def test_several_devices_share_a_model(plugins, devices):
    graph = parse("""(float[n, 5, 4] x) => (float[n, 5] y) <int64 axis = {1}> {
        a = Relu(x)    b = com.example.RowSum(a)    c = CumSum(b, axis)    y = Sin(c) }""")
    options = [word for device in devices for word in ("--device", device)]
    placed = placement(graph, *options, "--plugin-dir", plugins)
    assert placed == ["vendor custom", "operators custom", "faulty scan", "cpu area"]
    if len(devices) == 1:
        with DeviceRuntime(devices[0], plugins=plugins) as runtime, runtime.load(graph) as model:
            assert_agree(model.run({"x": X}), [np.sin(X.clip(0, 1).sum(2).cumsum(1))])
