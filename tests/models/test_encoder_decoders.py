"""Whisper's and T5's decoders carry their caches in a state, and no step copies one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from tests.models.reference import assert_agree, reference_session
from tests.models.zoo import CACHE, cached_folder
from tests.ops.nodes import Dice
from tests.python.decoders import troupe

POSITIONS = 400


def check_steps(path, first, later):
    """`first` starts the caches with POSITIONS each; `later` goes with each single token."""
    runtime = troupe.Runtime(workers=2)
    model, reference = troupe.Model(path, runtime=runtime), reference_session(path)
    state = model.new_state()
    names = [port.name for port in reference.get_outputs()]
    past, fed = {}, first
    for token in range(100, 105):
        expected = dict(zip(names, reference.run(None, past | fed), strict=True))
        assert_agree([model.run(fed, state)["logits"]], [expected.pop("logits")])
        past |= {name: x for name, x in fed.items() if name.startswith("past")}
        for name, x in expected.items():
            if name.startswith("present") and x.size:
                past[name.replace("present", "past_key_values")] = x
        fed = later | {"input_ids": np.array([[token]])}
        # Only under a limit does the runtime count what a run needs.
        runtime.set_memory_limit(1 << 32)
    assert state.length == past["past_key_values.0.decoder.key"].shape[2] > POSITIONS
    assert 0 < runtime.memory().peak_in_runs < min(x.nbytes for x in past.values())


def test_whisper():
    path = hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")
    d = Dice(0)
    heard = {"encoder_hidden_states": d.floats(1, POSITIONS, 384)}
    first = {"input_ids": d.indices(0, 50000, 1, POSITIONS), "use_cache_branch": np.array([False])}
    for port in reference_session(path).get_inputs():
        if port.name.startswith("past"):
            first[port.name] = np.zeros((1, 6, 0, 64), np.float32)
    check_steps(path, heard | first, heard | {"use_cache_branch": np.array([True])})


@pytest.mark.skipif(
    not os.environ.get("TROUPE_ALL_NETWORKS"), reason="a large network: set TROUPE_ALL_NETWORKS=1"
)
def test_t5():
    def export(folder):
        script = Path(__file__).with_name("export_t5_decoder.py")
        subprocess.run([sys.executable, script, folder / "model.onnx"], check=True)

    path, d = cached_folder(CACHE / "networks" / "t5_decoder", export) / "model.onnx", Dice(0)
    names = [port.name for port in reference_session(path).get_inputs()]
    read = {"encoder_hidden_states": d.floats(1, POSITIONS, 512)}
    read = {name: x for name, x in read.items() if name in names}
    past = {name: d.floats(1, 8, POSITIONS, 64) for name in names if name.startswith("past")}
    check_steps(path, read | past | {"input_ids": np.array([[0]])}, read)
