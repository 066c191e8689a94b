"""Strings, sequences, optionals and maps, in and out of Python and the command line."""

import asyncio
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.models.reference import reference_session
from tests.ops.test_strings import ODD, parsed, texts

# isort: split
import troupe
from troupe import onnxruntime

ECHO = parsed("(string[m, n] x) => (string[m, n] y) { y = Identity(x) }")
LISTS = parsed("""(seq(float) items, string[n] words, optional(int64[1]) extra)
    => (seq(float) longer, seq(string) pieces, optional(int64[1]) same) <float[1] one = {1}> {
    longer = SequenceInsert(items, one)  same = Identity(extra)
    the = Constant <value_string = "the"> ()  is = Equal(words, the)  stays = Not(is)
    kept = Compress(words, stays)  pieces = SplitToSequence(kept) }""")
COUNTS = parsed("""(map(string, float) x) => (float[1, 3] y, map(string, float) same) {
    y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["b", "猫", "a"]> (x)
    same = Identity(x) }""")


@pytest.mark.parametrize(
    "convert", [list, np.array, lambda rows: np.array(rows, object).T.copy().T]
)
def test_strings_in_any_form(runtime, convert):
    rows = [["", "a\0b", "größe"], ["😀", " ", "a" * 300]]
    model = troupe.Model(ECHO, runtime=runtime)
    y = model.run({"x": convert(rows)})["y"]
    assert y.dtype == object and y.tolist() == rows
    assert model.inputs[0].dtype == "string"


def test_bytes_pass_through(runtime):
    y = troupe.Model(ECHO, runtime=runtime).run({"x": [[b"\xff\0", "é".encode()]]})["y"]
    assert y.tolist() == [[b"\xff\0", "é"]]


@pytest.mark.parametrize("x", [[["a", None]], [["\ud800"]], [["a"], ["b", "c"]], np.zeros((1, 1))])
def test_what_is_no_string_is_refused(runtime, x):
    with pytest.raises(troupe.InputError, match="'x'"):
        troupe.Model(ECHO, runtime=runtime).run({"x": x})


def test_a_batch_gives_each_run_its_own_strings():
    model = troupe.Model(parsed("(string[n] x) => (string[n] y) { y = StringConcat(x, x) }"))
    model.enable_batching(most_runs=16)

    async def run_all():
        return await asyncio.gather(*(model.run_async({"x": [each]}) for each in ODD * 20))

    assert [each["y"][0] for each in asyncio.run(run_all())] == [each * 2 for each in ODD * 20]


@pytest.mark.parametrize(("value", "words"), [(None, "None"), (np.nan, "a float or NaN")])
def test_a_missing_string_is_located(runtime, value, words):
    with pytest.raises(troupe.InputError, match=f"{words} as element 2"):
        troupe.Model(ECHO, runtime=runtime).run({"x": texts("a", "b", value)[None]})


@pytest.mark.parametrize(
    "graph",
    [
        "(string[n, m] y) { y, counts = StringSplit(x) }",
        """(string[m] y) <int64[1] flat = {-1}> {
            words, counts = StringSplit(x)  y = Reshape(words, flat) }""",
    ],
)
def test_sizes_do_not_depend_on_a_runs_company(graph):
    model = troupe.Model(parsed(f"(string[n] x) => {graph}"))
    model.enable_batching(most_runs=16)
    counts = [1, 2, 3, 4, 5] * 40

    async def run_all():
        return await asyncio.gather(*(model.run_async({"x": ["a " * n]}) for n in counts))

    assert [each["y"].size for each in asyncio.run(run_all())] == counts


def narrow_echo(name):
    ports = [
        [onnx.helper.make_tensor_value_info(p, getattr(onnx.TensorProto, name), [2])] for p in "xy"
    ]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "g", *ports)
    imports = [onnx.helper.make_opsetid("", 25)]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString()


@pytest.mark.parametrize(
    ("name", "fitting", "wrong"),
    [
        ("INT4", [-8, 7], [100, -9]),
        ("UINT2", [0, 3], [-1, 4]),
        ("FLOAT8E4M3FN", [-448, np.nan], [1000.0, np.inf]),
        ("FLOAT8E5M2", [0.5, -np.inf], [1e6]),
        ("FLOAT4E2M1", [0.5, -6], [100.0, np.nan, np.inf]),
    ],
)
def test_a_list_must_fit_its_narrow_type(runtime, name, fitting, wrong):
    model = troupe.Model(narrow_echo(name), runtime=runtime)
    np.testing.assert_array_equal(model.run({"x": fitting})["y"].astype(float), fitting)
    for value in wrong:
        with pytest.raises(troupe.InputError, match="cannot hold"):
            model.run({"x": [1, value]})


def test_a_state_keeps_no_strings(runtime):
    with pytest.raises(troupe.Error, match="state cannot keep 'x'"):
        troupe.Model(ECHO, runtime=runtime).new_state({"y": "x"})


@pytest.mark.parametrize("extra", [None, np.int64([4])])
def test_sequences_and_optionals(runtime, extra):
    model = troupe.Model(LISTS, runtime=runtime)
    assert [port.kind for port in model.outputs] == ["sequence", "sequence", "tensor"]
    for items in ([], [np.float32([1, 2])], [np.float32([[3]]), np.float32([])], [[5, 6, 7]]):
        got = model.run({"items": items, "words": ["a", "the", "猫"], "extra": extra})
        assert [each.tolist() for each in got["longer"]] == [
            *(np.array(x).tolist() for x in items),
            [1],
        ]
        assert [each.tolist() for each in got["pieces"]] == [["a"], ["猫"]]
        assert got["same"] is None if extra is None else got["same"].tolist() == [4]


def test_an_item_outlives_its_sequence(runtime):
    model = troupe.Model(LISTS, runtime=runtime)
    kept = [model.run({"items": [[n]], "words": ["a"]})["longer"][0] for n in range(5)]
    assert [each.item() for each in kept] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (np.float32([1]), "needs a list"),
        ([np.int64([1])], "item 0 of input 'items' is int64"),
        ([np.float32(1)] * 4097, "limit is 4096"),
    ],
)
def test_wrong_sequences(runtime, items, words):
    with pytest.raises(troupe.InputError, match=words):
        troupe.Model(LISTS, runtime=runtime).run({"items": items, "words": ["a"]})


@pytest.mark.parametrize("x", [{}, {"a": 1.5, "unknown": 2, "猫": -3}])
def test_maps(runtime, x):
    got = troupe.Model(COUNTS, runtime=runtime).run({"x": x})
    assert got["y"].tolist() == [[x.get(key, 0) for key in ("b", "猫", "a")]]
    assert got["same"] == x


@pytest.mark.parametrize(
    ("x", "wanted", "form", "expected"),
    [
        ({7: 1.5, 1: -2.0}, "float", "DENSE", [-2, 1.5]),
        ({7: 1.5, 1: -2.0}, "int64", "SPARSE", [0, -2, 0]),
        ({2: "1e3", 0: "4"}, "float", "SPARSE", [4, 0, 1000]),
        ({2: 0.25, -1: 4.0}, "string", "DENSE", ["4", "0.25"]),
    ],
)
def test_cast_map(x, wanted, form, expected):
    given = "string" if 0 in x else "float"
    model = parsed(f"""(map(int64, {given}) x) => ({wanted}[1, n] y) {{ y = ai.onnx.ml.CastMap
        <cast_to = "TO_{wanted.upper()}", map_form = "{form}", max_map = 3> (x) }}""")
    (y,) = onnxruntime.InferenceSession(model).run(None, {"x": [x]})
    assert y.tolist() == [expected]


def test_sessions_describe_and_take_what_onnx_runtimes_do():
    for model in (ECHO, LISTS):
        ours, theirs = (
            [(port.name, port.type) for port in each.get_inputs() + each.get_outputs()]
            for each in (onnxruntime.InferenceSession(model), reference_session(model))
        )
        assert ours == theirs
    assert onnxruntime.InferenceSession(COUNTS).get_inputs()[0].type == "map(string,tensor(float))"
    feed = {"x": texts("a", np.nan, None, 3)[None]}
    (expected,) = reference_session(ECHO).run(None, feed)
    assert onnxruntime.InferenceSession(ECHO).run(None, feed)[0].tolist() == expected.tolist()


class TestCommandLine:
    @pytest.fixture
    def run(self, troupe, tmp_path):
        def run(model, *arguments, command="run"):
            (tmp_path / "model.onnx").write_bytes(model)
            result = troupe(command, "model.onnx", *arguments, cwd=tmp_path)
            assert result.returncode == 0, result.stderr
            return result.stdout

        return run

    @pytest.mark.parametrize("dtype", ["<U9", ">U9", "S9"])
    def test_npy(self, run, tmp_path, dtype):
        rows = [["a\0b", ""], ["\x1b[2J", '"\\' if dtype == "S9" else "猫\x9b"]]
        np.save(tmp_path / "x.npy", np.asfortranarray(np.array(rows, dtype)))
        shown = run(ECHO, "-i", "x.npy", "-o", "out")
        assert shown.startswith(r'y: string [2, 2] = "a\u0000b" "" "\u001b[2J" "')
        assert shown.strip().isprintable()
        assert np.load(tmp_path / "out/output_0.npy").tolist() == rows
        (output,) = json.loads(run(ECHO, "-i", "x.npy", "--json"))["outputs"]
        assert output["first_values"] == rows[0] + rows[1]

    def test_sequences_and_optionals(self, run, tmp_path):
        items = [np.float32([1, 2]), np.float32([[3]])]
        (tmp_path / "items.pb").write_bytes(numpy_helper.from_list(items).SerializeToString())
        onnx.save_tensor(numpy_helper.from_array(texts("the", "a\0", "b")), tmp_path / "words.pb")
        inputs = ("-i", "items.pb", "-i", "words.pb")
        shown = run(LISTS, *inputs, "-o", "out")
        assert "longer[1]: float32 [1, 1] = 3\n" in shown and "same: an empty optional" in shown
        pieces = onnx.SequenceProto.FromString((tmp_path / "out/output_1.pb").read_bytes())
        assert [list(each.string_data) for each in pieces.tensor_values] == [[b"a\0"], [b"b"]]
        same = onnx.OptionalProto.FromString((tmp_path / "out/output_2.pb").read_bytes())
        assert numpy_helper.to_optional(same) is None
        assert "sequence [2]" in run(LISTS, *inputs, "--seconds", "0.01", command="bench")
        assert "items: sequence of float32" in run(LISTS, command="inspect")

    def test_maps(self, run, tmp_path):
        x = onnx.MapProto(key_type=onnx.TensorProto.STRING, string_keys=[b"a", b"z"])
        x.values.CopyFrom(numpy_helper.from_list([np.float32(2), np.float32(5)]))
        (tmp_path / "x.pb").write_bytes(x.SerializeToString())
        assert "y: float32 [1, 3] = 0 0 2\n" in run(COUNTS, "-i", "x.pb", "-o", "out")
        same = onnx.MapProto.FromString((tmp_path / "out/output_1.pb").read_bytes())
        assert numpy_helper.to_dict(same) == {b"a": 2, b"z": 5}

    def test_strings_are_shown_briefly_and_in_order(self, run, tmp_path):
        np.save(tmp_path / "x.npy", [["a\u202eb", "猫" * 1000]])
        shown = run(ECHO, "-i", "x.npy")
        assert shown.endswith(f'"a\\u202eb" "{"猫" * 66}"... (3000 bytes)\n')

    def test_what_npy_cannot_hold_points_to_pb(self, troupe, tmp_path):
        (tmp_path / "m.onnx").write_bytes(ECHO)
        np.save(tmp_path / "x.npy", [[b"\xff"]])
        result = troupe("run", "m.onnx", "-i", "x.npy", "-o", "out", cwd=tmp_path)
        assert result.returncode == 1 and "give --format pb" in result.stderr

    @pytest.mark.parametrize("value", [np.nan, np.inf, 100])
    def test_a_file_must_fit_its_narrow_type(self, troupe, tmp_path, value):
        (tmp_path / "m.onnx").write_bytes(narrow_echo("FLOAT4E2M1"))
        np.save(tmp_path / "x.npy", np.float32([-6, value]))
        result = troupe("run", "m.onnx", "-i", "x.npy", cwd=tmp_path)
        assert result.returncode == 1 and "(element 1)" in result.stderr

    def test_bench_makes_up_strings(self, run):
        assert "x: string [1, 1]" in run(ECHO, "--seconds", "0.01", command="bench")
