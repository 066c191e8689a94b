"""troupe.onnxruntime behaves as the real one does. Most tests run on both."""

import os
import queue
import subprocess
import sys
import threading

import numpy as np
import onnxruntime as real
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as real_errors
from skl2onnx import to_onnx
from sklearn.tree import DecisionTreeClassifier

import troupe.onnxruntime as ours
from tests.models.troupe import BUILD
from tests.models.zoo import model_path
from tests.python.graphs import COUNT, PAIR, serialised, with_metadata

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=[real, ours], ids=["real", "ours"])
def ort(request):
    return request.param


def error_class(ort, name):
    return getattr(real_errors if ort is real else ort, name)


def test_outputs_come_in_the_order_asked_for(ort):
    session = ort.InferenceSession(PAIR, providers=[("CPUExecutionProvider", {})])
    np.testing.assert_array_equal(session.run(None, {"x": X}), [2 * X, -X])
    np.testing.assert_array_equal(session.run([], {"x": X.tolist()}), [2 * X, -X])
    np.testing.assert_array_equal(session.run(["negated", "twice"], {"x": X}), [-X, 2 * X])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_a_scalar_may_have_shape_one_and_none_is_skipped(ort):
    feed = {"trips": np.array([3]), "x": np.zeros(1, np.float32), "other": None}
    assert ort.InferenceSession(COUNT).run(None, feed)[0].tolist() == [3]


def test_inputs_with_defaults_are_listed_apart(ort):
    graph = "g (double[?, n] x, double w) => (double[?, n] y) <double w = {2}> { y = Mul(x, w) }"
    session = ort.InferenceSession(serialised(graph))
    [x], [w] = session.get_inputs(), session.get_overridable_initializers()
    assert (x.name, x.type, x.shape) == ("x", "tensor(double)", [None, "n"])
    assert (w.name, w.shape) == ("w", [])


def test_metadata_is_the_same():
    mine, theirs = (ort.InferenceSession(with_metadata()).get_modelmeta() for ort in (ours, real))
    assert vars(mine) == {name: getattr(theirs, name) for name in vars(mine)}


def test_every_session_option_is_known():
    for kind in ("SessionOptions", "RunOptions"):
        theirs, mine = getattr(real, kind)(), getattr(ours, kind)()
        names = [name for name in dir(theirs) if isinstance(getattr(type(theirs), name), property)]
        assert [name for name in names if not hasattr(mine, name)] == []


def test_errors(ort, tmp_path):
    with pytest.raises(error_class(ort, "NoSuchFile")):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(error_class(ort, "InvalidProtobuf")):
        ort.InferenceSession(b"\xff nonsense")
    session = ort.InferenceSession(PAIR)
    for names, feed in ((["absent"], {"x": X}), (None, {"x": X.T}), (None, {"x": X.astype(int)})):
        with pytest.raises(error_class(ort, "InvalidArgument")):
            session.run(names, feed)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})


def test_terminate_stops_a_run_from_another_thread(ort):
    options = ort.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(error_class(ort, "Fail")):
        ort.InferenceSession(COUNT).run(None, {"trips": np.array(1 << 50), "x": X[0, :1]}, options)


def test_values_and_bindings(ort):
    session = ort.InferenceSession(PAIR)
    binding, twice = session.io_binding(), np.empty_like(X)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X))
    binding.bind_output("negated")
    binding.bind_ortvalue_output("twice", ort.OrtValue.ortvalue_from_numpy(twice))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-X, 2 * X])
    np.testing.assert_array_equal(twice, 2 * X)
    [value] = session.run_with_ort_values(["twice"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (value.shape(), value.data_type()) == ([2, 3], "tensor(float)")


def test_run_async_calls_back():
    ended = queue.Queue()
    ours.InferenceSession(PAIR).run_async(["twice"], {"x": X}, lambda *got: ended.put(got), "mine")
    [twice], user_data, problem = ended.get(timeout=60)
    assert (twice.tolist(), user_data, problem) == ((2 * X).tolist(), "mine", "")


def test_only_the_path_to_the_fetches_is_run_on_request():
    session = ours.InferenceSession(
        serialised("""g (float[2, 3] x, int64[1] at) => (float[1, 3] row, float[2, 3] y) {
            row = Gather(x, at)
            y = Neg(x) }""")
    )
    feed, options = {"x": X, "at": [9]}, ours.RunOptions()
    with pytest.raises(ours.InvalidArgument):
        session.run(["y"], feed, options)
    options.only_execute_path_to_fetches = True
    np.testing.assert_array_equal(session.run(["y"], feed, options), [-X])


def test_what_would_change_results_is_refused():
    options = ours.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with pytest.raises(ours.NotImplemented):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(ours.NotImplemented):
        options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(X))
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ours.InferenceSession(PAIR, options, ["CUDAExecutionProvider"])


def test_a_stream_of_speech_gives_the_same_answers():
    chunks = np.random.default_rng(0).normal(0, 0.1, (20, 1, 576)).astype(np.float32)

    def listen(ort):
        session, state = ort.InferenceSession(model_path("silero_vad")), np.zeros((2, 1, 128), "f")
        for chunk in chunks:
            heard, state = session.run(
                None, {"input": chunk, "state": state, "sr": np.array(16000)}
            )
            yield heard

    np.testing.assert_allclose(list(listen(ours)), list(listen(real)), atol=1e-5)


@pytest.mark.parametrize("before", ["", "import onnxruntime", "sys.modules['onnxruntime'] = None"])
def test_install(before):
    program = f"""
import importlib.util, sys, troupe.onnxruntime
{before}
troupe.onnxruntime.install()
import onnxruntime, onnxruntime.capi._pybind_state as state
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf
assert importlib.util.find_spec("onnxruntime")
print(onnxruntime.InferenceSession.__module__, InvalidProtobuf.__module__, state.get_device())
"""
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python" / "site")}
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, env=environment)
    assert printed == "troupe.onnxruntime._session troupe.onnxruntime._errors CPU\n"


@pytest.mark.parametrize("classes", [[7, -2, 3], ["b", "ä", "c"]])
def test_a_classifier_gives_labels_and_dictionaries(classes):
    rows = np.eye(3, dtype=np.float32)
    model = to_onnx(DecisionTreeClassifier().fit(rows, classes), rows).SerializeToString()
    sessions = [module.InferenceSession(model) for module in (ours, real)]
    (labels, scores), expected = (session.run(None, {"X": rows}) for session in sessions)
    np.testing.assert_array_equal(labels, expected[0], strict=True)
    assert scores == expected[1]
    got, wanted = ([(o.type, o.shape) for o in session.get_outputs()] for session in sessions)
    assert got == wanted


def test_private_attributes_that_applications_read(ort):
    path = model_path("silero_vad")
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert (session._model_path, session._model_bytes) == (str(path), None)
    assert session._providers == list(session._provider_options) == ["CPUExecutionProvider"]


def test_lists_are_forced_to_the_declared_type(ort):
    session = ort.InferenceSession(serialised("g (int64[n] x) => (int64[n] y) { y = Neg(x) }"))
    assert session.run(None, {"x": [1.7, -2.9]})[0].tolist() == [-1, 2]


def test_bindings_with_types_and_shapes(ort):
    session = ort.InferenceSession(PAIR)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError, match="one output"):
        session.run_with_iobinding(binding)
    binding.bind_output("negated", "cpu", 0, element_type=np.float32, shape=X.shape)
    value = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], 1)
    binding.bind_ortvalue_output("twice", value)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-X, 2 * X])


def test_raw_addresses_and_denotations_are_refused():
    binding = ours.InferenceSession(PAIR).io_binding()
    for bind in (binding.bind_input, binding.bind_output):
        with pytest.raises(ours.NotImplemented, match="raw addresses"):
            bind("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    with pytest.raises(ours.NotImplemented):
        ours.SessionOptions().add_free_dimension_override_by_denotation("DATA_BATCH", 1)


def test_a_free_dimension_is_fixed_by_name(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(PAIR, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    np.testing.assert_array_equal(session.run(["negated"], {"x": X}), [-X])
    with pytest.raises(error_class(ort, "InvalidArgument")):
        session.run(None, {"x": X[:1]})


def test_build_info(ort):
    assert ort.get_build_info().startswith("ORT Build Info")


def test_a_global_seed_is_refused():
    with pytest.raises(ours.NotImplemented, match="seed"):
        ours.set_seed(1)


def test_run_async_shares_a_few_threads():
    session, ended = ours.InferenceSession(PAIR), queue.Queue()
    for _ in range(100):
        session.run_async(None, {"x": X}, lambda *_: ended.put(threading.current_thread()), None)
    assert len({ended.get(timeout=60) for _ in range(100)}) <= 32
