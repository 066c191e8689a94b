"""The command line's grammar, and check, bench, inspect and devices."""

import json
import platform
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

OPSETS = [helper.make_opsetid("", 17)]
COMMANDS = ["run", "check", "bench", "inspect", "devices"]


def report(troupe, *arguments):
    result = troupe(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_help_and_version(troupe):
    assert troupe("--version").stdout.startswith("troupe ")
    overview = troupe("--help").stdout
    for command in COMMANDS:
        assert command in overview
        assert troupe(command, "--help").stdout.startswith(f"Usage: troupe {command}")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("", "a command is needed"),
        ("walk", "unknown command 'walk'"),
        ("run", "run needs MODEL"),
        ("run a b", "unexpected argument 'b'"),
        ("run a --fast", "unknown option '--fast'"),
        ("run a -z", "unknown option '-z'"),
        ("run a -o", "-o needs a value"),
        ("run a --seconds 1", "run has no option --seconds"),
        ("run a --workers -1", "--workers takes a whole number"),
        ("run a --precision int8", "fp32, fp16, bf16 or fast"),
        ("run a --format csv", "npy or pb"),
        ("run a --memory-limit 99999999999G", "a number of bytes"),
        ("bench a --seconds nan", "--seconds takes a number"),
        ("bench a --dim batch", "NAME=N"),
    ],
)
def test_a_wrong_call_exits_with_2(troupe, call, words):
    result = troupe(*call.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def save_case(name, expected, op="Neg"):
    data = Path("cases", name, "test_data_set_0")
    data.mkdir(parents=True)
    x, y = (helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, [3]) for port in "xy")
    model = helper.make_graph([helper.make_node(op, ["x"], ["y"])], name, [x], [y])
    onnx.save(helper.make_model(model, opset_imports=OPSETS), data.parent / "model.onnx")
    onnx.save_tensor(numpy_helper.from_array(np.float32([1, np.nan, np.inf])), data / "input_0.pb")
    if expected is not None:
        onnx.save_tensor(numpy_helper.from_array(expected), data / "output_0.pb")


def test_check_goes_on_after_each_failure(troupe):
    right = np.float32([-1, np.nan, -np.inf])
    save_case("a_unsupported", right, op="Frobnicate")
    save_case("b_value", right * np.float32(1.01))
    save_case("c_nan", np.float32([-1, 0, -np.inf]))
    save_case("d_infinity", np.float32([-1, np.nan, np.inf]))
    save_case("e_shape", right[None])
    save_case("f_type", right.astype(np.float64))
    save_case("g_no_output", None)
    save_case("h_right", right)
    reasons = ["Frobnicate", "element 0 is -1, expected -1.0", "element 1", "element 2"]
    reasons += ["expected float32 [1, 3]", "expected float64", "0 output files", "No such file"]

    result = troupe("check", "cases", "absent")
    *failures, total = result.stdout.splitlines()
    assert (result.returncode, total) == (1, "1 passed, 8 failed")
    for line, reason in zip(failures, reasons, strict=True):
        assert reason in line
    loose = report(troupe, "check", "cases/b_value", "cases/h_right", "--rtol", "0.02")
    assert loose == {"passed": 2, "failed": 0, "failures": []}


def test_bench_figures_agree_with_each_other(troupe, graph):
    model = graph("MatMul", a=("float32", ["m", "k"]), b=("float32", ["k", "n"]))
    np.save("a.npy", np.ones((3, 5), np.float32))
    options = ["-i", "a=a.npy", "--dim", "n=7", "--seconds", "0.1", "--clients", "3", "--profile"]
    figures = report(troupe, "bench", model, *options)
    assert [port["shape"] for port in figures["inputs"]] == [[3, 5], [5, 7]]
    assert 0 < figures["median_us"] <= figures["p99_us"]
    assert 0 < figures["runs_per_s"] <= figures["runs"] / 0.1
    assert figures["first_result_us"] > 0
    assert figures["peak_rss_bytes"] > 2**20
    [launch] = figures["launches"]
    assert launch["us"] * launch["gflop_per_s"] * 1e3 == pytest.approx(2 * 3 * 5 * 7)
    assert "GFLOP/s" in troupe("bench", model, *options).stdout


def test_bench_names_the_dimensions(fails, graph):
    model = graph("Neg", x=("float32", ["batch", "seq"]))
    fails("bench", model, "--dim", "bacth=2", saying=["bacth", "batch, seq"])


def test_bench_shows_the_made_up_inputs_that_failed(fails, graph):
    model = graph("Add", a=("float32", ["m"]), b=("float32", [3]))
    fails("bench", model, "--dim", "m=2", saying=["Add", "a: float32 [2], b: float32 [3]"])


def test_inspect_shows_symbolic_shapes_and_the_plan(troupe, graph):
    model = graph("MatMul", a=("float32", ["batch", 4]), b=("float32", [4, 8]))
    assert "y: [batch, 8]" in troupe("inspect", model).stdout
    plan = report(troupe, "inspect", model)
    assert (plan["kernels"], plan["actors"]["kernel"], plan["actors"]["loop"]) == (1, 1, 0)
    assert "arena_bytes" not in plan
    assert "arena_bytes" in report(troupe, "inspect", model, "--dim", "batch=2")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_precision_halves_the_weights(troupe, precision):
    x, y = (helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, [1, 512]) for port in "xy")
    weight = numpy_helper.from_array(np.ones((512, 512), np.float32), "w")
    model = helper.make_graph([helper.make_node("MatMul", "xw", "y")], "dense", [x], [y], [weight])
    onnx.save(helper.make_model(model, opset_imports=OPSETS), "m.onnx")
    full, half = (
        report(troupe, "inspect", "m.onnx", "--precision", p) for p in ("fp32", precision)
    )
    assert half["weight_bytes"] == pytest.approx(full["weight_bytes"] / 2, rel=0.1)


@pytest.mark.parametrize(("precision", "most"), [("fp16", 1e-3), ("bf16", 1e-2), ("fast", 1e-3)])
def test_bench_gives_the_error_of_a_precision(troupe, precision, most):
    if precision == "fast" and platform.machine() != "x86_64":
        pytest.skip("products stay in float32")
    random = np.random.default_rng(0)
    np.save("x.npy", inputs := random.normal(size=(9, 512)).astype(np.float32))
    weight = random.normal(size=(512, 512)).astype(np.float32)
    x, y = (helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, [9, 512]) for port in "xy")
    nodes, weights = [helper.make_node("MatMul", "xw", "y")], [numpy_helper.from_array(weight, "w")]
    model = helper.make_graph(nodes, "dense", [x], [y], weights)
    onnx.save(helper.make_model(model, opset_imports=OPSETS), "m.onnx")
    arguments = ("m.onnx", "-i", "x=x.npy", "--precision", precision)
    troupe("run", *arguments, "-o", "out")
    exact = inputs.astype(np.float64) @ weight
    error = np.linalg.norm(np.load("out/output_0.npy") - exact) / np.linalg.norm(exact)
    assert most / 20 < error < most
    figures = report(troupe, "bench", *arguments, "--seconds", "0.01")
    assert figures["errors"] == [pytest.approx(error, rel=0.01)]
    assert f"y: {error:.1e}" in troupe("bench", *arguments, "--seconds", "0.01").stdout
    assert "errors" not in report(troupe, "bench", "m.onnx", "--seconds", "0.01")


def test_inspect_names_every_unsupported_operator(troupe):
    branch = {"nodes": [{"op": "Hidden", "outputs": ["h"]}], "outputs": ["h"]}
    nodes = [{"op": "Twice", "outputs": [name]} for name in "ab"]
    attributes = {"then_branch": branch, "else_branch": {"outputs": ["b"]}}
    nodes.append({"op": "If", "inputs": ["a"], "outputs": ["y"], "attributes": attributes})
    Path("m.json").write_text(json.dumps({"troupe": 1, "nodes": nodes, "outputs": ["y"]}))
    result = troupe("inspect", "m.json", "--json")
    uses = {entry["op"]: entry["uses"] for entry in json.loads(result.stdout)["unsupported"]}
    assert (result.returncode, uses) == (1, {"Twice": 2, "Hidden": 1})
    assert len(result.stderr.splitlines()) == 2


def test_devices_says_why_a_plugin_was_rejected(troupe, fails, graph):
    Path("troupe-broken.so").write_text("not a library")
    assert report(troupe, "devices")["rejected"] == []
    found = report(troupe, "devices", "--plugin-dir", ".")
    assert "cpu" in [device["name"] for device in found["devices"]]
    [rejected] = found["rejected"]
    assert rejected["path"].endswith("troupe-broken.so")
    assert rejected["reason"]
    fails("bench", graph("Neg", x=("float32", [1])), "--device", "abacus", saying=["abacus"])


def test_timeout_ends_an_endless_loop(fails):
    body = {"inputs": ["trip", "go", "v"], "outputs": ["go", "w"]}
    body["nodes"] = [{"op": "Sin", "inputs": ["v"], "outputs": ["w"]}]
    loop = {"op": "Loop", "inputs": ["", "", "x"], "outputs": ["y"], "attributes": {"body": body}}
    inputs = [{"name": "x", "type": "float32", "shape": [4]}]
    model = {"troupe": 1, "inputs": inputs, "nodes": [loop], "outputs": ["y"]}
    Path("m.json").write_text(json.dumps(model))
    fails("bench", "m.json", "--timeout", "20", saying=["time"])


def test_planned_memory_is_what_a_run_needs(troupe, graph):
    model = graph("MatMul", a=("float32", ["n", 700]), b=("float32", [700, 64]))
    plan = report(troupe, "inspect", model, "--dim", "n=64")
    needed = plan["arena_bytes"] + plan["workspace_bytes"] + 64 * 64 * 4
    assert plan["workspace_bytes"] > needed / 2

    def status_within(limit):
        options = ["--dim", "n=64", "--seconds", 0, "--memory-limit", int(limit)]
        return troupe("bench", model, *options).returncode

    # Blocks come in eight sizes for each doubling.
    assert (status_within(needed - 1), status_within(needed * 1.125 + 1024)) == (1, 0)
