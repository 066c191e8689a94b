"""The example server, started here on a free loopback port, through Triton's client and by hand."""

import json
import resource
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.docs.manual import listings
from tests.models.inputs import sentences
from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import BUILD, DTYPE_NUMBERS, ROOT
from tests.models.zoo import model_path

SERVER = BUILD / "examples" / "server" / "server"
LOOPBACK = "127.0.0.1"
ENDLESS = 2**50
SPIN = """(int64 trips) => (float y) <float zero = {0}, float one = {1}> {
    y = Loop(trips, "", zero) <body = step (int64 i, bool go, float now) => (bool again, float next)
        { again = Identity(go)  sum = Add(now, one)  next = Sin(sum) }> }"""
TYPES = [dtype.name for dtype in DTYPE_NUMBERS]


def echo(dtype):
    element = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    return f"({element}[m, n] x) => ({element}[m, n] y) {{ y = Identity(x) }}"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """NAME=FILE for a slow model, one with two outputs, and one that echoes each type."""
    folder = tmp_path_factory.mktemp("models")
    pair = "(float[n] x) => (float[n] root, float[n] minus) { root = Sqrt(x)  minus = Neg(x) }"
    graphs = {"spin": SPIN, "pair": pair, "string": echo("string")} | {
        dtype: echo(dtype) for dtype in TYPES
    }
    for name, text in graphs.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
        onnx.save(model, folder / f"{name}.onnx")
    return [f"{name}={folder / name}.onnx" for name in graphs]


class Server:
    def __init__(self, process):
        self.process = process
        *greeting, port = process.stdout.readline().split()
        assert greeting == ["Listening", "on", LOOPBACK, "port"]
        self.port = int(port)

    def send(self, path, body=None, headers=None):
        connection = HTTPConnection(LOOPBACK, self.port, timeout=60)
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, headers or {})
        return connection

    def ask(self, *request):
        return receive(self.send(*request))

    def metric(self, name):
        lines = self.ask("/metrics")[1].splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines)[f"troupe_{name}"])

    def spin(self, trips, **parameters):
        inputs = [{"name": "trips", "datatype": "INT64", "shape": [], "data": [trips]}]
        return self.send("/v2/models/spin/infer", {"inputs": inputs, "parameters": parameters})

    def wait_for_runs(self, count):
        deadline = time.monotonic() + 30
        while self.metric("runs_in_flight") != count:
            assert time.monotonic() < deadline

    def client(self):
        return triton.InferenceServerClient(f"{LOOPBACK}:{self.port}", concurrency=8)


def receive(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, response.read().decode()


@contextmanager
def serving(*arguments, **options):
    """Every server must stop cleanly, which in a sanitizer's build also means with no leak."""
    command = [SERVER, "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(models):
    with serving("--max-body", "100000", f"minilm={model_path('minilm')}", *models) as started:
        yield started


def as_inputs(arrays, binary):
    return [
        triton.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)).set_data_from_numpy(
            a, binary
        )
        for name, a in arrays.items()
    ]


@pytest.mark.parametrize("binary", [True, False])
def test_strings(server, binary):
    x = np.array([["", 'a "b" \\u0000\n'], ["größe 😀", "a\0b" if binary else "\x1f"]], object)
    wanted = [triton.InferRequestedOutput("y", binary)]
    with server.client() as client:
        assert client.get_model_metadata("string")["inputs"][0]["datatype"] == "BYTES"
        y = client.infer("string", as_inputs({"x": x}, binary), outputs=wanted).as_numpy("y")
    assert [each.decode() if binary else each for each in y.flat] == list(x.flat)


@pytest.mark.parametrize(
    ("fields", "tail", "words"),
    [
        ({"data": ["a\0b"]}, b"", "zero byte"),
        ({"data": [1]}, b"", "cannot give as BYTES"),
        ({"parameters": {"binary_data_size": 3}}, b"abc", "needs 4 bytes"),
        ({"parameters": {"binary_data_size": 5}}, b"\2\0\0\0a", "lengths"),
        ({"parameters": {"binary_data_size": 6}}, b"\1\0\0\0ab", "lengths"),
        ({"parameters": {"binary_data_size": 5}}, b"\1\0\0\0\xff", "not UTF-8"),
    ],
)
def test_bad_strings(server, fields, tail, words):
    x = {"name": "x", "datatype": "BYTES", "shape": [1, 1]} | fields
    head = json.dumps({"inputs": [x]}).encode()
    headers = {"Inference-Header-Content-Length": len(head)}
    code, reply = server.ask("/v2/models/string/infer", head + tail, headers)
    assert code == 400 and words in reply


@pytest.mark.parametrize(
    ("word", "name", "tail"),
    [
        *((word, b"x", b"") for word in (rb"C:\users\bob", rb"a\u12 b", b"a\0b", b"a\nb")),
        (b"a", rb"x\u0000y", b""),
        (b"a", b"x", b" {}"),
    ],
)
def test_no_json_is_cut_short(server, word, name, tail):
    body = b'{"inputs": [{"name": "%s", "datatype": "BYTES", "shape": [1, 1], "data": ["%s"]}]}\n%s'
    assert server.ask("/v2/models/string/infer", body % (b"x", rb"\\users\u00e9", b""))[0] == 200
    assert server.ask("/v2/models/string/infer", body % (name, word, tail))[0] == 400


@pytest.mark.parametrize("labels", [["cat", 'a "dog"'], [7, 2**60 + 1]])
def test_metadata_names_a_classifiers_columns(tmp_path, labels):
    key, kind = ("int64", "int64s") if labels[0] == 7 else ("string", "strings")
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        g (float[n, 2] x) => (seq(map({key}, float)) y) {{ y = ai.onnx.ml.ZipMap(x) }}""")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute(f"classlabels_{kind}", labels))
    onnx.save(model, tmp_path / "m.onnx")
    with serving(f"m={tmp_path / 'm.onnx'}") as server, server.client() as client:
        assert client.get_model_metadata("m")["outputs"][0]["labels"] == labels


def test_a_model_of_sequences_is_refused(tmp_path):
    text = "g (seq(float) x) => (seq(float) y) { y = Identity(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    onnx.save(model, tmp_path / "m.onnx")
    command = [SERVER, "--port", "0", f"m={tmp_path / 'm.onnx'}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0 and "'x' is a sequence or a map" in result.stderr


def test_health_and_metadata(server):
    with server.client() as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("minilm") and client.is_model_ready("minilm", "1")
        assert not client.is_model_ready("mini") and not client.is_model_ready("minilm", "12")
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        assert client.get_model_metadata("minilm")["outputs"] == [
            {"name": "last_hidden_state", "datatype": "FP32", "shape": [-1, -1, 384]}
        ]


@pytest.mark.parametrize("binary", [True, False])
def test_concurrent_clients_get_their_own_minilm_results(server, binary):
    reference = reference_session(model_path("minilm"))
    cases = [sentences(1 + length % 3, length) for length in range(4, 20)]
    wanted = [triton.InferRequestedOutput("last_hidden_state", binary)]
    with server.client() as client:
        replies = [
            client.async_infer("minilm", as_inputs(case, binary), "", wanted, f'"{number}"')
            for number, case in enumerate(cases)
        ]
        for number, (case, reply) in enumerate(zip(cases, replies, strict=True)):
            result = reply.get_result()
            assert result.get_response()["id"] == f'"{number}"'
            assert_agree([result.as_numpy("last_hidden_state")], reference.run(None, case))


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_comes_back_unchanged(server, dtype, binary):
    if dtype == "bool" or dtype.startswith("float"):
        x = np.array([[0.1 + 0.2, 0, -1 / 3]], dtype)
    else:
        limits, exact = np.iinfo(dtype), 2**64 if binary else 2**53 - 1
        x = np.array([[max(limits.min, -exact), 1, min(limits.max, exact)]], dtype)
    wanted = [triton.InferRequestedOutput("y", binary)]
    with server.client() as client:
        if dtype == "float16" and not binary:
            with pytest.raises(InferenceServerException, match="FP16"):
                client.infer(dtype, as_inputs({"x": x}, binary), outputs=wanted)
            return
        for sent in (x, x[:0]):
            got = client.infer(dtype, as_inputs({"x": sent}, binary), outputs=wanted).as_numpy("y")
            np.testing.assert_array_equal(got, sent, strict=True)


def tensor(**changes):
    return {"name": "x", "datatype": "INT8", "shape": [2, 2], "data": [[1, 2], [3, 4]]} | changes


def test_nested_data_is_read_in_row_order(server):
    _, text = server.ask("/v2/models/int8/infer", {"inputs": [tensor()]})
    assert json.loads(text)["outputs"] == [tensor(name="y", data=[1, 2, 3, 4])]


def test_only_the_outputs_asked_for_are_sent_and_nan_needs_binary(server):
    request = {"inputs": [tensor(datatype="FP32", shape=[1], data=[-4])]}
    status, text = server.ask("/v2/models/pair/infer", request)
    assert status == 400 and "'root' holds NaN" in text
    _, text = server.ask("/v2/models/pair/infer", request | {"outputs": [{"name": "minus"}]})
    assert [(out["name"], out["data"]) for out in json.loads(text)["outputs"]] == [("minus", [4])]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("", "not a JSON object"),
        ('{"inputs": [', "not a JSON object"),
        ("[" * 5000, "not a JSON object"),
        ({}, '"inputs"'),
        ({"inputs": []}, "'x'"),
        ({"inputs": [7]}, "no name"),
        ({"inputs": [tensor(), tensor()]}, "at most 1"),
        ({"inputs": [tensor(name='a"b')]}, 'a"b'),
        ({"inputs": [tensor(datatype="FP8")]}, "datatype"),
        ({"inputs": [tensor(datatype="INT16")]}, "int8"),
        ({"inputs": [tensor(shape=[4])]}, "'x'"),
        ({"inputs": [tensor(shape=[1] * 17)]}, "at most 16"),
        ({"inputs": [tensor(shape=[-2, -2])]}, "no count"),
        ({"inputs": [tensor(shape=[2**32, 2**32], data=[])]}, "18446744073709551616 values"),
        ({"inputs": [tensor(data=[1, 2, 3, 128])]}, "as INT8"),
        ({"inputs": [tensor(data=[1, 2, 3, 0.5])]}, "as INT8"),
        ({"inputs": [tensor(data=[1, 2, 3, None])]}, "as INT8"),
        ({"inputs": [tensor(parameters={"binary_data_size": 4})]}, "4 bytes"),
        ({"inputs": [tensor()], "outputs": [{"name": "y"}, {"name": "z"}]}, "entry 1"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_request_is_told_why(server, body, complaint):
    status, text = server.ask("/v2/models/int8/infer", body)
    assert status == 400
    assert complaint in json.loads(text)["error"]


def test_the_stated_length_of_the_json_must_fit_the_body(server):
    body = json.dumps({"inputs": [tensor()]})
    for length, complaint in [(-1, "within"), (0, "not a JSON"), (len(body), "no input claims")]:
        headers = {"Inference-Header-Content-Length": length}
        status, text = server.ask("/v2/models/int8/infer", body + "extra", headers)
        assert status == 400 and complaint in text


def test_a_long_body_and_unknown_paths_are_refused(server):
    assert server.ask("/v2/models/int8/infer", " " * 100001)[0] == 413
    for path in ("/", "/v2/models", "/v2/models/", "/v2/models/int8/infer", "/v2/models/none"):
        assert server.ask(path)[0] == 404
    assert server.ask("/trace/start", "")[0] == 404


def test_overload_gets_429_while_urgent_runs_pass_and_a_timeout_gets_504(models):
    with serving("--max-runs", "1", "--workers", "1", *models) as server:
        slow = server.spin(ENDLESS, timeout=3_000_000)
        server.wait_for_runs(1)
        assert receive(server.spin(1))[0] == 429
        assert receive(server.spin(1, priority=1))[0] == 200
        assert receive(slow)[0] == 504
        assert receive(server.spin(1))[0] == 200
        assert server.metric('http_replies_total{code="429"}') == 1
        assert server.metric('runs_total{model="spin",outcome="succeeded"}') == 2
        assert server.metric('run_seconds_bucket{model="spin",le="+Inf"}') == 3


def test_a_run_is_cancelled_when_its_client_leaves(models):
    with serving("--timeout", "0", "--workers", "2", *models) as server:
        leaving = [server.spin(ENDLESS) for _ in range(2)]
        server.wait_for_runs(2)
        for client in leaving:
            client.close()
        server.wait_for_runs(0)
        assert receive(server.spin(1))[0] == 200


def test_a_client_that_leaves_behind_more_requests_is_seen_to(models):
    with serving("--timeout", "0", *models) as server:
        client = server.spin(ENDLESS)
        server.wait_for_runs(1)
        client.sock.settimeout(0.02)
        with suppress(TimeoutError):
            client.sock.sendall(bytes(20 << 20))
        client.close()
        server.wait_for_runs(0)


def test_a_client_that_only_stops_sending_is_answered(models):
    with serving("--timeout", "300000", *models) as server:
        client = server.spin(ENDLESS)
        client.sock.shutdown(socket.SHUT_WR)
        assert receive(client)[0] == 504


def test_a_request_cannot_outlast_the_servers_timeout(models):
    with serving("--timeout", "50000", *models) as server:
        assert receive(server.spin(ENDLESS))[0] == 504
        assert receive(server.spin(ENDLESS, timeout=10**12))[0] == 504


def pipeline_without_reading(server):
    """Returns the connection, and how many bytes the server took before it stopped reading."""
    client = socket.create_connection((LOOPBACK, server.port), timeout=1)
    requests, sent = b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n" * 10000, 0
    with suppress(TimeoutError):
        while sent < 200_000_000:
            client.sendall(requests)
            sent += len(requests)
    return client, sent


def test_a_client_that_does_not_read_is_not_read_from_and_cannot_delay_the_exit(models):
    with serving("--timeout", "0", "--grace", "100000", "--max-body", "100000", *models) as server:
        endless = server.spin(ENDLESS)
        client, sent = pipeline_without_reading(server)
        with client:
            assert sent < 50_000_000
            server.process.terminate()
            assert receive(endless)[0] == 503
            assert server.process.wait(20) == 0


def test_it_waits_quietly_when_out_of_descriptors(models, tmp_path):
    with (tmp_path / "log").open("w") as log, serving(*models, stderr=log) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (64, 64))
        with ExitStack() as idle:
            for _ in range(80):
                idle.enter_context(socket.create_connection((LOOPBACK, server.port)))
            time.sleep(0.3)
        assert server.ask("/v2/health/live")[0] == 200
    assert (tmp_path / "log").read_text() == ""


def test_a_reload_keeps_open_requests_and_counters_and_survives_a_bad_file(models, tmp_path):
    paths = dict(model.split("=") for model in models)
    file = tmp_path / "model.onnx"
    file.write_bytes(Path(paths["spin"]).read_bytes())
    with serving(f"spin={file}", stderr=subprocess.PIPE) as server:
        assert receive(server.spin(1))[0] == 200
        old = server.spin(ENDLESS, timeout=1_000_000)
        server.wait_for_runs(1)
        for contents, said in (b"\xff", "keeps"), (Path(paths["pair"]).read_bytes(), "reloaded"):
            assert "trips" in server.ask("/v2/models/spin")[1]
            file.write_bytes(contents)
            server.process.send_signal(signal.SIGHUP)
            assert any(said in line for line in server.process.stderr)
        inputs = [{"name": "x", "datatype": "FP32", "shape": [1], "data": [4]}]
        assert "root" in server.ask("/v2/models/spin/infer", {"inputs": inputs})[1]
        assert receive(old)[0] == 504
        assert server.metric('runs_total{model="spin",outcome="succeeded"}') == 2
        assert server.metric('runs_total{model="spin",outcome="failed"}') == 1


def test_a_failed_request_is_one_printable_line(models):
    with serving("--max-body=1K", "--precision=bf16", *models, stderr=subprocess.PIPE) as server:
        inputs = [{"name": "a\n\x1b[2J", "datatype": "?", "shape": [1], "data": [4]}]
        assert server.ask("/v2/models/pair/infer", {"inputs": inputs})[0] == 400
        assert server.ask("/none", " " * 1024)[0] == 404
        assert server.ask("/none", " " * 1025)[0] == 413
        first, second = (server.process.stderr.readline()[:-1] for _ in range(2))
    assert first.startswith("server: 400 /v2/models/pair/infer: ")
    assert first.isprintable()
    assert second == "server: 404 /none: no such model or endpoint"


def test_queued_runs_are_batched(models):
    with serving("--workers=1", "--batch=pair", *models) as server:
        blocker = server.spin(ENDLESS)
        server.wait_for_runs(1)
        tensor = {"name": "x", "datatype": "FP32", "shape": [1]}
        queued = [
            server.send("/v2/models/pair/infer", {"inputs": [tensor | {"data": [n * n]}]})
            for n in range(8)
        ]
        server.wait_for_runs(9)
        blocker.close()
        for n, connection in enumerate(queued):
            assert json.loads(receive(connection)[1])["outputs"][0]["data"] == [n]
        assert server.metric('batched_runs_total{model="pair"}') == 8


@pytest.mark.skipif(BUILD.name == "asan", reason="the sanitizer holds on to freed memory")
def test_queued_requests_keep_no_json_tree(models):
    count, requests = 500_000, 12
    inputs = [{"name": "x", "datatype": "FP32", "shape": [count], "data": [0] * count}]
    body = json.dumps({"inputs": inputs, "outputs": [{"name": "minus"}]})
    with serving("--workers", "1", *models) as server:
        blocker = server.spin(ENDLESS)
        server.wait_for_runs(1)
        waiting = [server.send("/v2/models/pair/infer", body) for _ in range(requests)]
        blocker.close()
        for status, text in map(receive, waiting):
            assert status == 200
            assert len(json.loads(text)["outputs"][0]["data"]) == count
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    tree_bytes = 80 * count
    assert 1024 * int(status.split("VmHWM:")[1].split()[0]) < requests * tree_bytes * 0.75


ONE = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}


@pytest.mark.parametrize(
    ("request_parts", "name"),
    [
        ({"parameters": {"sequence_id": 7}}, "sequence_id"),
        ({"parameters": {"timeout": "soon"}}, "timeout"),
        ({"outputs": [{"name": "root", "parameters": {"classification": 3}}]}, "classification"),
        ({"inputs": [ONE | {"parameters": {"shared_memory_region": "r"}}]}, "shared_memory_region"),
    ],
)
def test_a_parameter_that_it_lacks_is_refused_by_name(server, request_parts, name):
    status, text = server.ask("/v2/models/pair/infer", {"inputs": [ONE]} | request_parts)
    assert status == 400
    assert name in text


def test_encodings_and_other_extensions_are_refused_by_name(server):
    status, text = server.ask("/v2/models/pair/infer", "x", {"Content-Encoding": "gzip"})
    assert (status, "gzip" in text) == (415, True)
    assert "systemsharedmemory" in server.ask("/v2/systemsharedmemory/status")[1]


def test_sigterm_refuses_new_runs_and_answers_those_in_flight(models):
    with serving(*models) as server:
        slow = server.spin(ENDLESS, timeout=3_000_000)
        server.wait_for_runs(1)
        server.process.send_signal(signal.SIGTERM)
        assert server.ask("/v2/health/live")[0] == 200
        assert server.ask("/v2/health/ready")[0] == receive(server.spin(1))[0] == 503
        assert receive(slow)[0] == 504
        assert server.process.wait(60) == 0


def test_a_trace_covers_the_runs_between_start_and_stop(models, tmp_path):
    with serving("--trace", tmp_path / "trace.json", *models) as server:
        assert server.ask("/trace/stop", "")[0] == 400
        assert receive(server.spin(2))[0] == 200
        assert server.ask("/trace/start", "")[0] == 200
        assert receive(server.spin(3))[0] == 200
        assert server.ask("/trace/stop", "")[0] == 200
    events = json.loads((tmp_path / "trace.json").read_text())
    assert [e["name"] for e in events if (e.get("cat"), e["ph"]) == ("run", "b")] == ["spin.onnx"]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [([], 2), (["a/b=m"], 2), (["a=m", "a=m"], 2), (["a=none"], 1)]
    + [
        ([option, "a=m"], 2)
        for option in (
            "--port=65536",
            "--port=1K",
            "--max-body=1GB",
            "--batch=b",
            "--precision=int8",
        )
    ]
    + [(["--device=none", f"a={ROOT}/examples/digits.onnx"], 1)],
)
def test_a_wrong_call_does_not_start(arguments, status):
    result = subprocess.run([SERVER, *arguments], capture_output=True, text=True, timeout=60)
    assert result.returncode == status
    assert ("Usage" if status == 2 else "none") in result.stderr


def test_a_type_that_the_protocol_lacks_is_refused_at_the_start(tmp_path):
    text = f'<ir_version: 10, opset_import: ["": 21]> g {echo("int4")}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    command = [SERVER, "--port", "0", f"m={tmp_path}/m.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "'x' is int4, for which the protocol has no datatype" in result.stderr


def test_the_client_in_the_manual(capsys):
    [code] = listings(ROOT / "docs/server.md", "python")
    assert code.count("localhost:8000") == 1
    with serving(f"digits={ROOT}/examples/digits.onnx") as started:
        exec(code.replace("localhost:8000", f"{LOOPBACK}:{started.port}"), {})
    assert json.loads(capsys.readouterr().out)[0] in range(10)
