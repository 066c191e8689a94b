"""Small models for the package's tests, as bytes."""

import onnx
import onnx.parser

HEADER = '<ir_version: 9, opset_import: ["" : 20, "unknown" : 1]>\n'


def serialised(graph: str) -> bytes:
    return bytes(onnx.parser.parse_model(HEADER + graph).SerializeToString())


PAIR = serialised("""pair (float[batch, 3] x) => (float[batch, 3] twice, float[batch, 3] negated) {
    twice = Add(x, x)
    negated = Neg(x) }""")

# Adds 1 to x, `trips` times.
COUNT = serialised("""count (int64 trips, float[1] x) => (float[1] y) {
    y = Loop(trips, "", x) <body = step (int64 i, bool go, float[1] a) => (bool more, float[1] b) {
        one = Constant<value = float[1] {1}>()
        more = Identity(go)
        b = Add(a, one) }> }""")
ENDLESS = {"trips": 1 << 50, "x": [0]}


def with_metadata() -> bytes:
    model = onnx.load_from_string(PAIR)
    model.producer_name, model.producer_version, model.domain = "maker", "1.2", "org.example"
    model.doc_string, model.graph.doc_string, model.model_version = "about", "of graph", 1 << 40
    onnx.helper.set_model_props(model, {"labels": "猫\n犬" * 3000, "escape": "\x1b[2J"})
    return bytes(model.SerializeToString())
