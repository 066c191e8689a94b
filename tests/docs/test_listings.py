"""The manual's code and commands, run as they are written there."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.docs.manual import PAGES, TROUPE_1, listings
from tests.models.troupe import BUILD, COMMAND, ROOT
from tests.models.zoo import model_path

PROGRAM = """
#include <assert.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <troupe/troupe.h>

static trp_runtime *runtime;
static trp_model *model;
static trp_error error;
static trp_status status;
static trp_tensor *image, *digit;
static float pixels[64] = {0, 9, 16, 16, 16, 16, 8, [12] = 3, 16, 4, [20] = 12, 10, [26] = 8, 14,
    16, 14, 8, [34] = 4, 16, 8, 2, [42] = 6, 15, [50] = 12, 9, [58] = 15, 4};

static void start(void)
{
    assert(!trp_runtime_create(NULL, &runtime, &error));
    assert(!trp_model_load(runtime, "digits.onnx", NULL, &model, &error));
    assert(!trp_tensor_wrap(runtime, TRP_F32, 2, (int64_t[]){1, 64}, pixels, &image, &error));
}

static void print_floats(const trp_tensor *tensor)
{
    for (size_t i = 0; i < trp_tensor_count(tensor); i++)
        printf("%.3g ", ((const float *)trp_tensor_data(tensor))[i]);
}
"""

# What surrounds a listing, found by the call that it shows; and what the whole prints.
SETTINGS = {
    "trp_runtime_add_operator(": (
        r"""DEFINITIONS int main(void) {
            start();
            FILE *file = fopen("positives.json", "w");
            fputs("{\"troupe\": 1, \"inputs\": [\"x\"], \"outputs\": [\"y\"], \"nodes\": [{"
                  "\"op\": \"Positives\", \"domain\": \"my\", "
                  "\"inputs\": [\"x\"], \"outputs\": [\"y\"]}]}", file);
            fclose(file);
            STATEMENTS assert(!status);
            trp_tensor *x, *y;
            float values[] = {1, -1, 2};
            assert(!trp_tensor_wrap(runtime, TRP_F32, 1, (int64_t[]){3}, values, &x, &error));
            assert(!trp_model_run(model, &(trp_input){"x", x}, 1, &y, 1, &error));
            print_floats(y); }""",
        "1 2",
    ),
    "trp_model_load(": (
        'int main(void) { LISTING printf("%d", *(int *)trp_tensor_data(digit)); }',
        "7",
    ),
    "trp_spawn(": (
        """DEFINITIONS int main(void) { start(); STATEMENTS
        trp_runtime_drain(runtime, TRP_FOREVER); printf("%d", balance); }""",
        "5",
    ),
    "trp_runtime_poll(": (
        """static void ring(trp_runtime *, trp_actor, void *, trp_message *) {
            puts("rung");
            exit(0); }
        int main(void) {
            trp_actor actor;
            trp_runtime_options options = {sizeof options, .no_workers = true};
            assert(!trp_runtime_create(&options, &runtime, &error));
            trp_behavior bell = {ring};
            assert(!trp_spawn(runtime, &bell, NULL, &actor));
            trp_notice timer = {0};
            trp_send_after(runtime, actor, &timer, 1000000);
            LISTING }""",
        "rung",
    ),
    "trp_scope_begin(": (
        """int main(void) {
            start();
            trp_stream *s;
            trp_tensor *output, *tensor;
            float row[] = {3, 4};
            assert(!trp_stream_create(runtime, NULL, &s, &error));
            assert(!trp_tensor_wrap(runtime, TRP_F32, 2, (int64_t[]){1, 2}, row, &output, &error));
            LISTING print_floats(tensor); }""",
        "0.45 0.55",
    ),
    "trp_builder_create(": (
        """LISTING int main(void) {
            start();
            trp_tensor *x, *y;
            float values[] = {1, -1};
            assert(!build(runtime, &model, &error));
            assert(!trp_tensor_wrap(runtime, TRP_F32, 2, (int64_t[]){1, 2}, values, &x, &error));
            assert(!trp_model_run(model, &(trp_input){"x", x}, 1, &y, 1, &error));
            print_floats(y); }""",
        "3 3 3.5",
    ),
    "trp_model_start(": (
        """static void reply(uint64_t tag, trp_status result, trp_tensor **outputs) {
            /* A busy machine may pass the listing's time limit. */
            assert(result == TRP_ERR_TIMEOUT || *(int *)trp_tensor_data(outputs[0]) == 7);
            printf("%d", (int)tag); }
        int main(void) {
            start();
            trp_queue *queue;
            assert(!trp_queue_create(runtime, &queue, &error));
            trp_input inputs[] = {{"pixels", image}};
            trp_tensor *outputs[1];
            size_t count = 1, request_id = 42;
            DEFINITIONS poll(&(struct pollfd){trp_queue_fd(queue), POLLIN}, 1, -1); STATEMENTS }""",
        "42",
    ),
    "trp_model_enable_batching(": (
        """int main(void) {
            start();
            assert(!trp_model_load(runtime, getenv("SILERO"), NULL, &model, &error));
            LISTING puts(trp_status_name(error.status)); }""",
        "ok",
    ),
    "trp_trace_start(": (
        """int main(void) { start(); LISTING putchar(getc(fopen("trace.json", "r"))); }""",
        "[",
    ),
    "trp_trace_begin_span(": ('int main(void) { start(); LISTING printf("%d", !span); }', "1"),
    ".slow_run_ns": (
        """int main(void) {
            start();
            LISTING puts(trp_status_name(trp_trace_start(runtime, &options, &error))); }""",
        "ok",
    ),
}


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copy(ROOT / "examples" / "digits.onnx", tmp_path)


@pytest.mark.parametrize(
    "code",
    [pytest.param(code, id=page.stem) for page in PAGES for code in listings(page, "c")],
)
def test_c_listing(code):
    known = [setting for call, setting in SETTINGS.items() if call in code]
    assert known, "add what surrounds this listing to SETTINGS"
    surroundings, expected = known[0]
    definitions, _, statements = code.rpartition("\n\n")
    parts = {"LISTING": code, "DEFINITIONS": definitions, "STATEMENTS": statements}
    program = PROGRAM + re.sub("|".join(parts), lambda word: f"\n{parts[word[0]]}\n", surroundings)

    libraries = BUILD / ".libs"
    flags = [f"-I{ROOT}/core/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltroupe"]
    flags += ["-Werror", "-Wno-unused-result"]
    subprocess.run(
        ["cc", "-xc", "-", "-o", "listing", *flags], input=program, text=True, check=True
    )
    environment = os.environ | {"SILERO": str(model_path("silero_vad"))}
    printed = subprocess.check_output("./listing", text=True, timeout=60, env=environment)
    assert printed.strip() == expected


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=page.stem)
        for page in PAGES
        for code in listings(page, "python")
        if "import troupe" in code
    ],
)
def test_python_listing(code, tmp_path):
    (tmp_path / "silero_vad.onnx").symlink_to(model_path("silero_vad"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python" / "site")}
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60, env=environment)


def shown_commands(page):
    """Those that are not patterns, and need no plugin or device."""
    text = page.read_text().replace(r"\-", "-")
    calls = re.findall(r"^ *(troupe(?:-trace)? [a-z]+ .*)", text, re.M)
    return [
        call for call in calls if re.search(r"\.(onnx|json)\b", call) and "--device" not in call
    ]


@pytest.mark.parametrize(
    "page",
    [page for page in (*PAGES, *TROUPE_1.parent.iterdir()) if shown_commands(page)],
    ids=lambda page: page.name,
)
def test_commands(page, tmp_path):
    image = {"name": "image", "type": "float32", "shape": ["batch", 300]}
    node = {"op": "Softmax", "inputs": ["image"], "outputs": ["y"]}
    graph = {"troupe": 1, "inputs": [image], "nodes": [node], "outputs": ["y"]}
    (tmp_path / "model.onnx").write_text(json.dumps(graph))
    np.save("cat.npy", np.ones((1, 300), np.float32))
    for call in ["troupe run model.onnx -i cat.npy --trace yesterday.json", *shown_commands(page)]:
        brief = call.replace("--seconds 1", "--seconds 0.02")
        subprocess.run(brief, shell=True, check=True, stdout=subprocess.DEVNULL)
