"""troupe run: tensor files in and out, and what it says about wrong ones."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.lib import format as npy_format
from onnx import helper, numpy_helper

TYPES = ["bool", "float16", "float32", "float64"]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def run(troupe, model, *options):
    result = troupe("run", model, "-i", "x=x.npy", "-o", "out", *options)
    assert result.returncode == 0, result.stderr
    return result


def assert_output_is(expected):
    np.testing.assert_array_equal(np.load("out/output_0.npy"), expected, strict=True)


def save_onnx(path, op="Neg", **options):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [400]) for name in "xy")
    weight = numpy_helper.from_array(np.arange(400, dtype=np.float32), "w")
    nodes = [helper.make_node(op, ["w"], ["t"], "first"), helper.make_node("Add", ["x", "t"], "y")]
    model = helper.make_graph(nodes, "test", [x], [y], [weight])
    onnx.save(
        helper.make_model(model, opset_imports=[helper.make_opsetid("", 17)]), path, **options
    )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array",
    [CUBE, np.asfortranarray(CUBE), CUBE.T.astype(">f4"), np.array(2.5, "f4"), CUBE[:, :0]],
    ids=["plain", "fortran", "big-endian fortran", "rank 0", "empty"],
)
def test_npy_layouts(troupe, graph, array, version):
    with Path("x.npy").open("wb") as file:
        npy_format.write_array(file, array, version)
    run(troupe, graph("Neg", x=("float32", [None] * array.ndim)))
    assert_output_is(-array.astype(np.float32))


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_in_both_formats(troupe, graph, dtype):
    array = (np.arange(5) % 3).astype(dtype)
    model = graph("Identity", x=(dtype, [5]))
    np.save("x.npy", array.astype(array.dtype.newbyteorder(">")))
    run(troupe, model, "--format", "pb")
    written = onnx.load_tensor("out/output_0.pb")
    assert written.name == "y"
    np.testing.assert_array_equal(numpy_helper.to_array(written), array, strict=True)
    assert troupe("run", model, "-i", "out/output_0.pb", "-o", "out").returncode == 0
    assert_output_is(array)


def test_bfloat16_is_written_as_float32(troupe, graph):
    np.save("x.npy", np.float32([1.5, -2]))
    assert "as float32" in run(troupe, graph("Neg", x=("bfloat16", [2]))).stderr
    assert_output_is(np.float32([-1.5, 2]))


@pytest.mark.parametrize(
    ("given", "wanted"), [("float64", "float32"), ("int32", "int64"), ("int64", "int32")]
)
def test_converts_widths_and_says_so(troupe, graph, given, wanted):
    np.save("x.npy", np.array([-1.1, 2**31 - 1]).astype(given))
    result = run(troupe, graph("Identity", x=(wanted, [2])))
    assert f"converted input 'x' from {given} to {wanted}" in result.stderr
    assert_output_is(np.load("x.npy").astype(wanted))


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        (np.int64(2**31), "int32"),
        (np.int64(-1), "uint64"),
        (np.uint64(2**63), "int64"),
        (np.float64(1e300), "float32"),
    ],
)
def test_refuses_a_value_that_would_not_survive(fails, graph, value, wanted):
    np.save("x.npy", np.array([0, value], value.dtype))
    model = graph("Identity", x=(wanted, [2]))
    fails("run", model, "-i", "x=x.npy", saying=["'x'", wanted, str(value), "element 1"])


def test_names_a_wrong_input_and_what_was_expected(fails, graph):
    model = graph("Add", left=("float32", ["n", 3]), right=("float32", [3]))
    np.save("a.npy", np.zeros((2, 3), np.float32))
    np.save("b.npy", np.zeros(3, np.float32))
    np.save("wide.npy", np.zeros((2, 4), np.float32))
    np.save("whole.npy", np.zeros(3, np.int64))
    call = ("run", model, "-i")
    fails(*call, "left=a.npy", saying=["right"])
    fails(*call, "left=a.npy", "rihgt=b.npy", saying=["rihgt", "right"])
    fails(*call, "left=a.npy", "left=a.npy", saying=["left", "twice"])
    fails(*call, "left=a.npy", "right=whole.npy", saying=["right", "int64", "float32"])
    fails(*call, "left=wide.npy", "right=b.npy", saying=["left", "[2, 4]", "[n, 3]"])
    fails(*call, "left=b.npy", "right=b.npy", saying=["left", "[3]", "[n, 3]"])


def test_names_a_wrong_tensor_file(fails, graph):
    model = graph("Neg", x=("float32", [2, 3, 4]))
    np.save("cut.npy", CUBE)
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:-1])
    np.savez("many.npz", x=CUBE)
    np.save("words.npy", np.array(["\ud800"]))
    np.save("objects.npy", np.array([{}]))
    np.save("complex.npy", np.zeros(1, complex))
    np.save("records.npy", np.zeros(1, [("shape", "f4")]))
    save_onnx("model.onnx")
    for path, words in {
        "absent.npy": "No such file",
        "cut.npy": "truncated",
        "many.npz": ".npz",
        "words.npy": "no character",
        "objects.npy": "Python objects",
        "complex.npy": "complex",
        "records.npy": "records",
        "model.onnx": "expected an .npy file or a TensorProto",
    }.items():
        fails("run", model, "-i", f"x={path}", saying=[path, words])


def test_names_a_wrong_model_file(fails):
    save_onnx("unknown.onnx", op="Frobnicate")
    Path("cut.onnx").write_bytes(Path("unknown.onnx").read_bytes()[:1000])
    Path("empty.onnx").touch()
    Path("folder").mkdir()
    np.save("x.npy", CUBE)
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    for path, words in {
        "absent.onnx": ["No such file"],
        "cut.onnx": ["truncated"],
        "empty.onnx": ["empty file"],
        "folder": ["a folder"],
        "x.npy": ["expected an ONNX model", "NumPy"],
        "model.pt": ["expected an ONNX model", "PyTorch"],
        "unknown.onnx": ["Frobnicate", "first"],
    }.items():
        fails("run", path, saying=[path, *words])


def test_external_data_under_an_awkward_path(troupe):
    Path("my modèles").mkdir()
    save_onnx("my modèles/a=b.onnx", save_as_external_data=True, location="weights.bin")
    assert Path("my modèles/weights.bin").stat().st_size == 1600
    np.save("x.npy", np.ones(400, np.float32))
    run(troupe, "my modèles/a=b.onnx")
    assert_output_is(1 - np.arange(400, dtype=np.float32))


def test_prints_names_as_text(troupe):
    name = 'a"\x1b[31m\n'
    constant = {"name": name, "type": "float32", "data": [1.5, "inf"]}
    Path("m.json").write_text(json.dumps({"troupe": 1, "constants": [constant], "outputs": [name]}))
    assert troupe("run", "m.json").stdout == 'a"?[31m?: float32 [2] = 1.5 inf\n'
    [output] = json.loads(troupe("run", "m.json", "--json").stdout)["outputs"]
    assert (output["name"], output["shape"], output["first_values"]) == (name, [2], [1.5, "inf"])


def test_reports_an_output_folder_that_cannot_be_written(fails, graph):
    np.save("x.npy", CUBE)
    model = graph("Neg", x=("float32", [2, 3, 4]))
    fails("run", model, "-i", "x.npy", "-o", "x.npy/out", saying=["x.npy/out", "Not a directory"])
