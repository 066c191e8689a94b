"""ONNX's own test cases: each passes, or fails for the reason that refused.txt gives."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.ops.cases import cases_folder

ROUNDING = "output 'Y' differs"


@pytest.fixture(scope="module")
def listed():
    """A line `[text]` gives words that the failure of each case after it must contain."""
    reasons, reason = {}, None
    for line in Path(__file__).with_name("refused.txt").read_text().splitlines():
        if line.startswith("["):
            reason = line[1:-1]
        elif line and not line.startswith("#"):
            reasons[line] = reason
    return reasons


def test_exactly_the_listed_cases_fail(troupe, listed):
    report = json.loads(troupe("check", "--json", cases_folder()).stdout)
    failures = {Path(item["case"]).name: item["reason"] for item in report["failures"]}
    assert {case: why for case, why in failures.items() if case not in listed} == {}
    assert sorted(listed.keys() - failures.keys()) == []
    assert {case: why for case, why in failures.items() if listed[case] not in why} == {}
    assert report["passed"] + report["failed"] == 2368
    assert report["passed"] >= 2327


def test_the_bfloat16_cases_are_within_a_step_of_the_true_values(troupe, listed, tmp_path):
    """Their own expected values stray by up to two."""
    names = [case for case, why in listed.items() if why == ROUNDING]
    for name in names:
        data = shutil.copytree(cases_folder() / "node" / name, tmp_path / name) / "test_data_set_0"
        tensors = [onnx.load_tensor(path) for path in data.glob("input_*")]
        inputs = {each.name: numpy_helper.to_array(each) for each in tensors}
        wide = {n: np.float32(x) if x.dtype == inputs["Q"].dtype else x for n, x in inputs.items()}
        plain = cases_folder() / "node" / name.removesuffix("_expanded") / "model.onnx"
        (y,) = ReferenceEvaluator(onnx.load(plain)).run(None, wide)
        expected = numpy_helper.from_array(y.astype(inputs["Q"].dtype), "Y")
        onnx.save_tensor(expected, data / "output_0.pb")
    result = troupe("check", "--rtol", 2**-7, tmp_path)
    assert result.stdout.splitlines() == [f"{len(names)} passed, 0 failed"]


@pytest.mark.parametrize(
    ("kind", "labels"), [("int64", [7, -1]), ("string", ["cat", "dog"])], ids=["int64", "string"]
)
def test_a_case_may_expect_a_sequence_of_maps(troupe, tmp_path, kind, labels):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 1]>
        g (float[N, 2] x) => (seq(map({kind}, float)) y) {{
        y = ai.onnx.ml.ZipMap <classlabels_{kind}s = {json.dumps(labels)}> (x) }}"""
    )
    onnx.save(model, tmp_path / "model.onnx")
    (data := tmp_path / "test_data_set_0").mkdir()
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    onnx.save_tensor(numpy_helper.from_array(x), data / "input_0.pb")
    for keys, verdict in (
        (labels[::-1], "1 passed"),
        (labels, "differs in 6 of 6"),
        ([labels[0], 2 * labels[1]], "none of the classes"),
    ):
        maps = onnx.SequenceProto(elem_type=onnx.SequenceProto.MAP)
        for row in x[:, ::-1]:
            each = maps.map_values.add(key_type=getattr(onnx.TensorProto, kind.upper()))
            each.MergeFrom(
                onnx.MapProto(keys=keys)
                if kind == "int64"
                else onnx.MapProto(string_keys=map(str.encode, keys))
            )
            each.values.tensor_values.extend(numpy_helper.from_array(np.array(v)) for v in row)
        (data / "output_0.pb").write_bytes(maps.SerializeToString())
        assert verdict in troupe("check", tmp_path).stdout
