"""Valid files that between them use every part of each format."""

import io
import itertools
import json

import numpy as np
from numpy.lib import format as npy_format
from onnx import AttributeProto, TensorProto, helper, numpy_helper, parser

from tests.compile.random_control import random_control_model
from tests.compile.random_dataflow import RandomDataflow
from tests.docs.manual import listings
from tests.models.troupe import ROOT
from tests.ops.nodes import MAKERS, Dice
from tests.tools.traces import branching_request


def onnx_seeds() -> list[bytes]:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 2, None])
    y = helper.make_tensor_sequence_value_info("y", TensorProto.INT64, None)
    kinds = (TensorProto.FLOAT, TensorProto.INT8, TensorProto.DOUBLE, TensorProto.UINT64)
    tensors = [helper.make_tensor(f"t{kind}", kind, [2], [1, 2]) for kind in kinds]
    tensors.append(numpy_helper.from_array(np.array([[True], [False]]), "raw"))
    indices = numpy_helper.from_array(np.array([[0, 1], [1, 2]]))
    sparse = helper.make_sparse_tensor(tensors[0], indices, [2, 3])
    external = TensorProto(name="e", data_type=1, data_location=TensorProto.EXTERNAL)
    external.external_data.add(key="location", value="a/b")

    body = helper.make_graph([helper.make_node("Neg", ["a"], ["y"])], "body", [], [y])
    nodes = [
        helper.make_node("F", ["x"], ["y"], domain="local", g=body, t=tensors[1], tp=x.type),
        helper.make_node("Op", ["x", ""], ["a"], "name", i=[1, 2], f=0.5, s=["a"], sp=sparse),
    ]
    inner = helper.make_node("Elu", ["a"], ["b"])
    inner.attribute.append(AttributeProto(name="alpha", ref_attr_name="k"))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    function = helper.make_function("local", "F", ["a"], ["b"], [inner], opsets)
    function.attribute_proto.append(helper.make_attribute("k", 2.0))
    graphs = [
        helper.make_graph(nodes, "nodes", [x], [y], tensors),
        helper.make_graph([], "sparse", [y], [y], sparse_initializer=[sparse]),
        helper.make_graph([], "external", [y], [y], [external]),
    ]
    models = [helper.make_model(g, opset_imports=opsets, functions=[function]) for g in graphs]
    return [model.SerializeToString() for model in models] + tabular_seeds()


def json_seeds() -> list[bytes]:
    documented = listings(ROOT / "docs/json.md", "json")
    tensor = {"type": "int64", "shape": [2], "data": [2**63 - 1, -1e3]}
    attributes = {"a": [1, 2.5], "b": 'é"', "c": True, "d": tensor}
    node = {"op": "Op", "domain": "d", "opset": 2, "outputs": ["y", None], "attributes": attributes}
    constants = [{"name": "c", "type": "float16", "data": ["nan", "-inf"]}]
    other = {"troupe": 1, "comment": "", "constants": constants, "nodes": [node], "outputs": ["y"]}
    return [text.encode("utf-8-sig") for text in (*documented, json.dumps(other))]


def npy_seeds() -> list[bytes]:
    cube = np.arange(12).reshape(2, 2, 3)
    arrays = (cube.T.astype(">f4"), cube > 5, np.array(1.5), cube[:0].astype("u2"))
    seeds = []
    for array in arrays:
        for version in (1, 3):
            file = io.BytesIO()
            npy_format.write_array(file, array, (version, 0))
            seeds.append(file.getvalue())
    return seeds


def tabular_seeds() -> list[bytes]:
    words = 'classlabels_strings = ["a", "b", "c"]'
    classifiers = [
        f"""label, s = ai.onnx.ml.TreeEnsembleClassifier <{words}, nodes_treeids = [0, 0, 0, 0, 1],
            nodes_nodeids = [0, 1, 2, 3, 0], nodes_featureids = [0, 1, 0, 0, 0],
            nodes_modes = ["BRANCH_LT", "BRANCH_EQ", "LEAF", "LEAF", "LEAF"],
            nodes_values = [0.5, 1.0, 0.0, 0.0, 0.0], nodes_truenodeids = [1, 2, 0, 0, 0],
            nodes_falsenodeids = [2, 3, 0, 0, 0], class_treeids = [0, 0, 1],
            class_nodeids = [2, 3, 0], class_ids = [0, 2, 1],
            class_weights = [1.0, 2.0, 0.5]> (x)""",
        f"""label, s = ai.onnx.ml.SVMClassifier <{words}, kernel_type = "RBF",
            kernel_params = [0.5, 0.0, 3.0], vectors_per_class = [1, 1, 1], rho = [0.1, 0.2, 0.3],
            support_vectors = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], prob_a = [-1.0, -2.0, -1.0],
            coefficients = [1.0, -1.0, -1.0, 1.0, 1.0, -1.0], prob_b = [0.0, 0.1, 0.0]> (x)""",
        """e = ai.onnx.ml.LabelEncoder <keys_floats = [1.0, 0.0], values_floats = [2.0, 3.0]> (x)
            at, s = ai.onnx.ml.LinearClassifier <classlabels_ints = [0, 1, 2],
                coefficients = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], intercepts = [0.0, 1.0, 2.0]> (e)
            picked = Gather(classes, at)  label = Cast <to = 8> (picked)""",
    ]
    texts = [
        f"""<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]>
        g ({dtype}[N, 2] x) => (string[N] label, seq(map(string, float)) maps)
        <string[3] classes = {{"a", "b", "c"}}>
        {{ {nodes}  maps = ai.onnx.ml.ZipMap <{words}> (s) }}"""
        for dtype, nodes in [*itertools.product(["float"], classifiers), ("double", classifiers[0])]
    ]
    return [parser.parse_model(text).SerializeToString() for text in texts]


def runnable_seeds() -> list[bytes]:
    models = [random_control_model(seed) for seed in range(60)]
    models += [graph.model(graph.outputs) for graph in map(RandomDataflow, range(60))]
    for make, seed in itertools.product(MAKERS.values(), range(12)):
        models.append(make(Dice(seed)).model((0, 1, 9)[seed % 3], symbolic=seed % 4 == 0))
    small = [model.SerializeToString() for model in models if model.ByteSize() < 8000]
    return small + tabular_seeds()


def trace_seeds() -> list[bytes]:
    trace = branching_request()
    trace.slice("tiles", "tiles", 40, 70, run=7, owner=2, off_cpu=5)
    trace.add("", "M", "kernel", 0, args={"id": 1, "model": "m", "reads": [0], "writes": [1]})
    trace.slice("launch", "/a/b", 21, 29, run=7, kernel=1, nodes=["/a/b"])
    trace.slice("span", "parse", 13, 15, run=7)
    trace.slice("handler", "sleeper", 40, 90, run=7, sent=30, from_=1, blocked=40)
    trace.add("counter", "C", "level", 14, args={"value": -1.5})
    trace.add("sched", "i", "steal", 24, tid=2)
    return [trace.text(dropped=1).encode()]
