"""Operators on strings, beside ONNX Runtime or the library that defines them."""

import numpy as np
import pytest
from onnx import helper, numpy_helper, parser
from sklearn.utils import murmurhash3_32

from tests.models.reference import reference_session
from tests.models.troupe import Runtime, TroupeError

DOMAINS = {"": 20, "ai.onnx.ml": 4, "com.microsoft": 1}
HEADER = '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 4, "com.microsoft": 1]> g '
ODD = ["", "a", "a\0b", "\0", "größe", "猫", "😀", " a  b ", "a" * 300, "\n"]


def texts(*items):
    return np.array(items, object)


def parsed(graph):
    return parser.parse_model(HEADER + graph).SerializeToString()


def node_model(op, x, outputs=1, opset=None, **attributes):
    domain, _, name = op.rpartition(".")
    results = [f"y{i}" for i in range(outputs)]
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(name, ["x"], results, domain=domain, **attributes)],
        "g",
        [helper.make_tensor_value_info("x", element, [None] * x.ndim)],
        [helper.make_empty_tensor_value_info(result) for result in results],
    )
    versions = DOMAINS | ({domain: opset} if opset else {})
    imports = [helper.make_opsetid(*pair) for pair in versions.items()]
    return helper.make_model(graph, ir_version=9, opset_imports=imports).SerializeToString()


def run(runtime, model, **inputs):
    with runtime.load(model) as loaded:
        return loaded.run(inputs)


def apply(runtime, op, x, **attributes):
    return run(runtime, node_model(op, x, **attributes), x=x)[0]


def assert_as_onnx_runtime(runtime, model, **inputs):
    expected = reference_session(model).run(None, inputs)
    for ours, theirs in zip(run(runtime, model, **inputs), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def random_texts(seed, shape, alphabet="ab c,É\n\v1猫"):
    random = np.random.default_rng(seed)
    items = ["".join(random.choice(list(alphabet), random.integers(9))) for _ in np.ndindex(shape)]
    return np.array(items, object).reshape(shape)


def test_strings_are_moved_and_compared_like_numbers(runtime):
    model = parsed("""(string[n] x, int64[m] at) => (string[p] y, bool[n] same, string[q] padded)
        <string[2] more = {"a", "猫"}, int64[2] pads = {1, 2}> {
        cat = Constant <value_string = "猫"> ()  same = Equal(x, cat)
        other = Constant <value_strings = ["other"]> ()  chosen = Where(same, other, x)
        all = Concat <axis = 0> (chosen, more)  y = Gather(all, at)  padded = Pad(more, pads) }""")
    y, same, padded = run(runtime, model, x=texts(*ODD), at=np.arange(12)[::-1])
    assert y.tolist() == ["猫", "a", *["other" if each == "猫" else each for each in ODD[::-1]]]
    assert same.tolist() == [each == "猫" for each in ODD]
    assert padded.tolist() == ["", "a", "猫", "", ""]


@pytest.mark.parametrize("trips", [0, 1, 40])
def test_strings_pass_through_loops_and_branches(runtime, trips):
    model = parsed("""(string[2] x, int64 n) => (string[2] y, string[t, 2] steps) {
        y, steps = Loop(n, "", x) <body = step (int64 i, bool go, string[2] now)
            => (bool again, string[2] next, string[2] seen) {
            again = Identity(go)  seen = Identity(now)  count = Cast <to = 8> (i)
            odd = RegexFullMatch <pattern = ".*[13579]"> (count)
            next = If(odd) <then_branch = a () => (string[2] r) { r = StringConcat(now, count) },
                            else_branch = b () => (string[2] s) { s = Identity(now) }> }> }""")
    y, steps = run(runtime, model, x=texts("", "é"), n=np.array(trips))
    tails = ["".join(map(str, range(1, end, 2))) for end in range(trips + 1)]
    assert [*steps.tolist(), y.tolist()] == [[tail, "é" + tail] for tail in tails]


@pytest.mark.parametrize(
    "graph",
    [
        "y = Add(f, x)",
        "y = Less(x, x)",
        "y = Reshape(f, x)",
        "y = Gather(f, x)",
        "y = NonZero(x)",
        "y = Concat <axis = 0> (x, f)",
        "y = RandomUniformLike <dtype = 8> (f)",
        "y = Pad(x, pads, one)",
    ],
)
def test_strings_never_stand_for_numbers(runtime, graph):
    constants = "<int64[2] pads = {1, 1}, int64 one = {1}>"
    with pytest.raises(TroupeError, match=r"string|element type 8"):
        runtime.load(parsed(f"(string[1] x, float[1] f) => (float[1] y) {constants} {{ {graph} }}"))


WORDS = ["a", "b", "c", "ab", ""]
ENCODERS = [
    ("LabelEncoder", {"keys_strings": WORDS, "values_int64s": [5, 4, 3, 2, 1]}),
    ("LabelEncoder", {"keys_strings": WORDS, "values_floats": [0.5] * 5, "default_float": 7.0}),
    ("LabelEncoder", {"keys_strings": WORDS, "values_strings": WORDS[::-1]}),
    ("LabelEncoder", {"opset": 1, "classes_strings": WORDS, "default_int64": 9}),
    ("CategoryMapper", {"cats_strings": WORDS, "cats_int64s": [3, 1, 4, 5, 9]}),
    ("OneHotEncoder", {"cats_strings": WORDS}),
]
DECODERS = [
    ("LabelEncoder", {"keys_int64s": [5, 0, -1], "values_strings": WORDS[:3]}),
    ("LabelEncoder", {"opset": 1, "classes_strings": WORDS, "default_string": "?"}),
    ("CategoryMapper", {"cats_strings": WORDS, "cats_int64s": [3, 1, 4, 5, 9]}),
]


@pytest.mark.parametrize(("op", "attributes"), ENCODERS)
def test_encoders(runtime, op, attributes):
    x = random_texts(0, (40, 5), "abc")
    assert_as_onnx_runtime(runtime, node_model(f"ai.onnx.ml.{op}", x, **attributes), x=x)


@pytest.mark.parametrize(("op", "attributes"), DECODERS)
def test_decoders(runtime, op, attributes):
    x = np.arange(-2, 10)
    assert_as_onnx_runtime(runtime, node_model(f"ai.onnx.ml.{op}", x, **attributes), x=x)


def test_keys_with_zero_bytes(runtime):
    keys = {"keys_strings": ODD, "values_strings": ODD[::-1], "default_string": "no\0ne"}
    y = apply(runtime, "ai.onnx.ml.LabelEncoder", texts(*ODD, "a\0"), **keys)
    assert y.tolist() == [*ODD[::-1], "no\0ne"]


@pytest.mark.parametrize("shape", [(), (0,), (5,), (5, 1), (1, 1, 1, 1, 1, 5), (1,) * 6 + (5,)])
@pytest.mark.parametrize("dtype", [np.int64, np.float32, str])
def test_one_hot_of_many_categories(runtime, shape, dtype):
    categories = np.arange(300)[::-1] * 3
    numbers = np.resize([897, 0, 1, np.nan if dtype is np.float32 else -3, 6], shape)
    x = numbers.astype(dtype)
    given = {"cats_int64s": categories.tolist()}
    if dtype is str:
        x, given = x.astype(object), {"cats_strings": list(map(str, categories))}
    y = apply(runtime, "ai.onnx.ml.OneHotEncoder", x, **given)
    np.testing.assert_array_equal(y, np.float32(numbers[..., None] == categories), strict=True)
    if x.size > 1:
        with pytest.raises(TroupeError, match="element 2 is in none"):
            apply(runtime, "ai.onnx.ml.OneHotEncoder", x, zeros=0, **given)
    else:
        assert (apply(runtime, "ai.onnx.ml.OneHotEncoder", x, zeros=0, **given) == y).all()


def test_keys_whose_numbers_lie_far_apart(runtime):
    many = ", ".join(f'"w{i}"' for i in range(900))
    model = parsed(f"""(string[n] x) => (int64[n] y, string[900] z) <string[900] w = {{{many}}}> {{
        z = Identity(w)  y = ai.onnx.ml.LabelEncoder
            <keys_strings = ["w899", "w0", "new"], values_int64s = [1, 2, 3]> (x) }}""")
    assert_as_onnx_runtime(runtime, model, x=texts("w0", "w1", "new", "", "w899", "x"))


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "how",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\S+", "mincharnum": 2},
        {"tokenexp": "a|ab|ab c|É.?"},
        {"tokenexp": r"\b\w*?\b"},
        {"tokenexp": "."},
        {"separators": [""]},
        {"separators": [" ", ",+"], "mincharnum": 2},
        {"separators": [r"[\s,]", "^a"]},
    ],
)
def test_tokenizer(runtime, how, mark):
    attributes = {"mincharnum": 1, "mark": mark, "pad_value": "#"} | how
    long = texts("猫" * 700 + "ab" + " " * 400 + "猫" * 200 + " b", "")
    for x in (random_texts(1, (30,)), random_texts(2, (4, 3)), long):
        assert_as_onnx_runtime(runtime, node_model("com.microsoft.Tokenizer", x, **attributes), x=x)


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        ".*",
        r"\s*",
        r"[^\S]?\v?.*",
        r"[]\s]+",
        r".*b$\n?",
        r"(?m).*\n^",
        r"(?i)[abé]+",
        r"\pL+",
        r"\w+",
        r"(a|ab)(c|b c)?.*",
        r"[[:alpha:][:space:]]*",
        r"\Qa\s\E|.",
    ],
)
def test_patterns_mean_what_they_do_in_re2(runtime, pattern):
    x = np.concatenate([random_texts(3, (300,)), texts("\v", "b\n", "a\\s", "É", "] ")])
    assert_as_onnx_runtime(runtime, node_model("RegexFullMatch", x, pattern=pattern), x=x)


def test_a_pattern_that_backtracks_without_end_is_still_answered(runtime):
    x = texts("a" * 90 + "!", "a" * 90, "ab" * 50_000)
    y = apply(runtime, "RegexFullMatch", x, pattern="(a|aa|b)*")
    assert y.tolist() == [False, True, True]


@pytest.mark.parametrize("pattern", ["(", "a**b{2,1}", r"(a)\1", "(*ACCEPT)", "\\"])
def test_invalid_patterns(runtime, pattern):
    with pytest.raises(TroupeError, match="pattern is invalid"):
        apply(runtime, "RegexFullMatch", texts("a"), pattern=pattern)


def test_a_slow_search_obeys_the_time_limit(runtime):
    x = texts("a" * 1_000_000)
    model = node_model("com.microsoft.Tokenizer", x, tokenexp="(a|b)*[cd]", mincharnum=1)
    with runtime.load(model) as loaded, pytest.raises(TimeoutError):
        loaded.run({"x": x}, timeout=0.01)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RegexFullMatch", {"pattern": "."}),
        ("StringNormalizer", {"case_change_action": "UPPER"}),
        ("com.microsoft.Tokenizer", {"separators": [""], "mincharnum": 1}),
    ],
)
def test_bytes_that_are_not_utf8(runtime, op, attributes):
    with pytest.raises(TroupeError, match="not UTF-8 at its byte 1"):
        apply(runtime, op, texts(b"a\xe7\x8c"), **attributes)


def test_normalizer(runtime):
    x = texts("Straße", "ÉTÉ", "été", "ɐȺ@[`{", "The")
    stop = {"stopwords": ["Été", "the"]}
    upper = apply(runtime, "StringNormalizer", x, case_change_action="UPPER", **stop)
    assert upper.tolist() == ["STRAßE", "ⱯȺ@[`{"]
    lower = apply(
        runtime, "StringNormalizer", x, case_change_action="LOWER", is_case_sensitive=1, **stop
    )
    assert lower.tolist() == [each.lower() for each in x]
    assert apply(runtime, "StringNormalizer", x[None, 1:3], **stop).tolist() == [[""]]


@pytest.mark.parametrize("delimiter", ["", ",", "ab", "猫"])
@pytest.mark.parametrize("most", [-1, 0, 2])
def test_split(runtime, delimiter, most):
    x = random_texts(4, (50,))
    options = {"delimiter": delimiter} | ({"maxsplit": most} if most >= 0 else {})
    y, counts = run(runtime, node_model("StringSplit", x, 2, **options), x=x)
    parts = [
        each.split(delimiter, most) if delimiter else each.strip().split(None, most) for each in x
    ]
    assert counts.tolist() == list(map(len, parts))
    assert y.tolist() == [each + [""] * (counts.max() - len(each)) for each in parts]


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 3, 0), (2, 3, 2), (1, 1, 1)])
def test_n_grams(runtime, mode, shortest, longest, skips):
    x = np.random.default_rng(0).choice(texts("a", "b", "c", "", "d"), (9, 40))
    model = node_model(
        "TfIdfVectorizer",
        x,
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=skips,
        pool_strings=["b", "a", "a", "b", "c", "", "a", "b", "a", "c", "c", "c"],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[0, 1, 2, 3, 4, 5],
        weights=[0.5, 1.0, 2.0, 4.0, 8.0, 3.0],
    )
    assert_as_onnx_runtime(runtime, model, x=x)


def test_murmur_hash(runtime):
    y = apply(runtime, "com.microsoft.MurmurHash3", texts(*ODD), seed=7, positive=0)
    assert y.tolist() == [murmurhash3_32(each, 7) for each in ODD]
    for x in (np.int32([0, -1, 5]), np.float64([0.5, -3])):
        assert_as_onnx_runtime(runtime, node_model("com.microsoft.MurmurHash3", x), x=x)


@pytest.mark.parametrize(
    "x",
    [
        np.float32([0, -0.0, 0.1, 1e20, 3, np.nan, np.inf, -np.inf]),
        np.float64([1 / 3, 1e-300]),
        np.float16([0.1, 65504]),
        np.int64([-(2**63), 2**63 - 1]),
        np.uint64([2**64 - 1]),
        np.int8([-128, 7]),
    ],
)
def test_casts(runtime, x):
    assert_as_onnx_runtime(runtime, node_model("Cast", x, to=8), x=x)
    words = apply(runtime, "Cast", x, to=8)
    back = node_model("Cast", words, to=numpy_helper.from_array(x).data_type)
    assert_as_onnx_runtime(runtime, back, x=words)


@pytest.mark.parametrize("word", ["", "one", "1 2", "1\0", "99999999999999999999"])
def test_a_string_that_is_no_number(runtime, word):
    with pytest.raises(TroupeError, match="element 1 is no number of type int64"):
        apply(runtime, "Cast", texts("2.5", word), to=7)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.uint64, np.int64])
def test_text_must_fit_its_integer(runtime, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    fitting = texts(str(least), str(most), "-0", "-0.5", "1e2")
    assert apply(runtime, "Cast", fitting, to=to).tolist() == [least, most, 0, 0, 100]
    for word in ("nan", "+INF", str(least - 1), str(most + 1), f"{most + 1}.0", "-1e30"):
        with pytest.raises(TroupeError, match="element 1 is no number of type"):
            apply(runtime, "Cast", texts("1", word), to=to)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("StringNormalizer", {"case_change_action": "LOWER"}),
        ("RegexFullMatch", {"pattern": "a"}),
        ("com.microsoft.Tokenizer", {"tokenexp": "a", "mark": 0, "mincharnum": 1, "pad_value": ""}),
    ],
)
def test_the_element_that_is_not_utf8_is_named(runtime, op, attributes):
    with pytest.raises(TroupeError, match="element 2 is not UTF-8 at its byte 1"):
        apply(runtime, op, texts("a", "é", b"a\xff", "b"), **attributes)


GROWING = parsed("(string[n] x) => (bool[n] y) { z = StringConcat(x, x)  y = Equal(z, x) }")


def test_new_strings_leave_nothing_behind():
    with Runtime(1) as runtime, runtime.load(GROWING) as model:
        held = []
        for start in range(0, 60_000, 1000):
            model.run({"x": np.arange(10**6 + start, 10**6 + start + 1000).astype(str)})
            held.append(runtime.memory().live + runtime.memory().cached)
        assert held[-1] == held[5]


def test_strings_count_against_the_memory_limit():
    with Runtime(1) as runtime, runtime.load(GROWING) as model:
        runtime.set_memory_limit(1 << 20)
        with pytest.raises(TroupeError, match="the memory limit is 1048576"):
            model.run({"x": texts("x" * (1 << 20))})
        assert model.run({"x": texts("x", "")})[0].tolist() == [False, True]


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": 0}])
def test_unique_strings(runtime, attributes):
    x = random_texts(0, (40, 2), "aé")[np.arange(60) % 40]
    assert_as_onnx_runtime(runtime, node_model("Unique", x, 4, **attributes), x=x)


def test_strings_are_scattered(runtime):
    graph = """(string[3] x, string[2] new) => (string[3] a, string[3] b, string[2, 3] c)
        <int64[2] at = {2, 0}, int64[2, 1] tuples = {1, 2}, int64 depth = {3}> {
        a = ScatterElements %s (x, at, new)  b = ScatterND(x, tuples, new)
        c = OneHot(at, depth, new) }"""
    inputs = {"x": texts("a", "", "猫"), "new": texts("no", "yes")}
    assert_as_onnx_runtime(runtime, parsed(graph % ""), **inputs)
    with pytest.raises(TroupeError, match="no reduction"):
        run(runtime, parsed(graph % '<reduction = "add">'), **inputs)


@pytest.mark.parametrize(
    "pattern", [r"[\s-a]+", r"[\w-.]+", r"(\w+\s?)*", r"([a-z]+)+|.+?!", r"\S+\s+[]+]+\\+"]
)
def test_hyphens_after_sets_and_nested_repeats(runtime, pattern):
    x = texts("", "K", "a- ", "a.b", "a" * 900 + "?", "a" * 900 + "!", "k ]+\\\\")
    assert_as_onnx_runtime(runtime, node_model("RegexFullMatch", x, pattern=pattern), x=x)
