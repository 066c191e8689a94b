"""JSON graphs on hosts with other habits: their line ends, locales and small stacks."""

import json
import locale
import resource
import subprocess

import numpy as np
import pytest

from tests.docs.manual import listings
from tests.models.troupe import ROOT
from tests.models.zoo import model_path


@pytest.fixture
def decimal_comma(tmp_path, monkeypatch):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "comma"], check=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    locale.setlocale(locale.LC_NUMERIC, "comma")
    assert locale.localeconv()["decimal_point"] == ","
    yield
    locale.setlocale(locale.LC_NUMERIC, "C")


def test_json_graph_saved_on_windows_and_read_in_germany(runtime, decimal_comma):
    [graph] = listings(ROOT / "docs/json.md", "json")
    with runtime.load(graph.replace("\n", "\r\n").encode("utf-8-sig")) as model:
        for x in ([[1, -1]], [[-1, 1]]):
            np.testing.assert_array_equal(model.run({"x": np.float32(x)})[0], [[3, 3, 3.5]])


def nested_ifs(depth):
    if depth == 0:
        return {"nodes": [{"op": "Neg", "inputs": ["x"], "outputs": ["y0"]}], "outputs": ["y0"]}
    branches = {"then_branch": nested_ifs(depth - 1), "else_branch": {"outputs": ["x"]}}
    node = {"op": "If", "inputs": ["c"], "outputs": [f"y{depth}"], "attributes": branches}
    return {"nodes": [node], "outputs": [f"y{depth}"]}


def test_the_deepest_graph_and_a_real_model_fit_the_stated_stack(troupe, tmp_path):
    deepest = nested_ifs(32) | {"troupe": 1}
    deepest["inputs"] = [{"name": "x", "type": "float32", "shape": ["n"]}]
    deepest["nodes"] += [
        {"op": "ReduceSum", "inputs": ["x"], "outputs": ["sum"]},
        {"op": "Cast", "inputs": ["sum"], "outputs": ["c"], "attributes": {"to": 9}},
    ]
    (tmp_path / "deepest.json").write_text(json.dumps(deepest))

    def shrink_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))

    for model in ("deepest.json", model_path("minilm"), model_path("mobilenetv2")):
        result = troupe("bench", model, "--seconds", 0, preexec_fn=shrink_stack)
        assert result.returncode == 0, result.stderr
