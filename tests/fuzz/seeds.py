"""Valid files that between them use every part of each format."""

import io
import itertools
import json
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from onnx import AttributeProto, MapProto, SequenceProto, TensorProto, helper, numpy_helper, parser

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
    return [model.SerializeToString() for model in models] + tabular_seeds() + text_seeds()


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
    strings = (np.array([["a", "猫"], ["", "b\0c"]], ">U3").T, np.array([b"ab", b""]))
    arrays = (cube.T.astype(">f4"), cube > 5, np.array(1.5), cube[:0].astype("u2"), *strings)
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


def text_seeds() -> list[bytes]:
    words = '["a", "b", "12"]'
    graphs = [
        f"""(string[N] x) => (float[N, 3] y) {{
            n = StringNormalizer <case_change_action = "LOWER", stopwords = ["a"]> (x)
            t = com.microsoft.Tokenizer <mark = 1, mincharnum = 1, tokenexp = "[a-z\\\\s]+|.$"> (n)
            y = TfIdfVectorizer <mode = "TFIDF", min_gram_length = 1, max_gram_length = 2,
                max_skip_count = 1, ngram_counts = [0, 1], ngram_indexes = [2, 0],
                pool_strings = {words}, weights = [1.0, 2.0]> (t) }}""",
        """(string[N, 2] x) => (bool[N, 2, K] y, int32[N, 2, M] h) {
            t = com.microsoft.Tokenizer <mincharnum = 2, separators = [" ", ",*"]> (x)
            y = RegexFullMatch <pattern = "(a|b)+.?"> (t)  j = StringConcat(x, x)
            p, n = StringSplit <maxsplit = 2> (j)  h = com.microsoft.MurmurHash3(p) }""",
        f"""(string[N] x) => (string[N] y, float[N, 3] h, double[N] d) {{
            c = ai.onnx.ml.CategoryMapper <cats_strings = {words}, cats_int64s = [4, 5, 6]> (x)
            s = Cast <to = 8> (c)  d = Cast <to = 11> (s)  e = Equal(s, x)  w = Where(e, s, x)
            y = ai.onnx.ml.LabelEncoder <keys_strings = {words}, values_strings = {words}> (w)
            h = ai.onnx.ml.OneHotEncoder <cats_strings = {words}> (y) }}""",
        f"""(map(string, float) m, map(int64, string) k) => (float[1, 3] y, string[1, 4] z) {{
            y = ai.onnx.ml.DictVectorizer <string_vocabulary = {words}> (m)
            z = ai.onnx.ml.CastMap <cast_to = "TO_STRING", map_form = "SPARSE",
                max_map = 4> (k) }}""",
        """(seq(string[N]) s, optional(float[N, 2]) o) => (seq(string) t, seq(float) r,
            optional(float[N, 2]) p) { a = SequenceErase(s)  w = Constant <value_string = "w"> ()
            t = SequenceInsert(a, w)  v = OptionalGetElement(o)  r = SplitToSequence(v)
            p = Identity(o) }""",
    ]
    header = '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 4, "com.microsoft": 1]> g '
    return [parser.parse_model(header + graph).SerializeToString() for graph in graphs]


def value_seeds() -> list[bytes]:
    """Each starts with twice its port's kind, plus 1 if that is optional, and 6 for labels."""
    words, numbers = np.array([["a", ""]], object), [np.float32(1), np.float32(2)]
    by_word = MapProto(key_type=TensorProto.STRING, string_keys=[b"a", b""])
    by_word.values.CopyFrom(numpy_helper.from_list(numbers))
    by_class = MapProto(
        key_type=TensorProto.STRING, string_keys=[b"a", b"1"], values=by_word.values
    )
    by_number = numpy_helper.from_dict({np.int64(3): words[0, :1], np.int64(-1): words[0, 1:]})
    values: list[tuple[int, Any]] = [
        (0, numpy_helper.from_array(words, "x")),
        (1, numpy_helper.from_optional(np.arange(2))),
        (1, numpy_helper.from_optional(None)),
        (2, numpy_helper.from_list([words, words.T])),
        (3, numpy_helper.from_optional(numbers)),
        (4, by_word),
        (5, by_number),
        (6, SequenceProto(elem_type=SequenceProto.MAP, map_values=[by_class] * 2)),
    ]
    return [bytes([port]) + value.SerializeToString() for port, value in values]


def runnable_seeds() -> list[bytes]:
    models = [random_control_model(seed) for seed in range(60)]
    models += [graph.model(graph.outputs) for graph in map(RandomDataflow, range(60))]
    for make, seed in itertools.product(MAKERS.values(), range(12)):
        models.append(make(Dice(seed)).model((0, 1, 9)[seed % 3], symbolic=seed % 4 == 0))
    small = [model.SerializeToString() for model in models if model.ByteSize() < 8000]
    return small + tabular_seeds() + text_seeds()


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
