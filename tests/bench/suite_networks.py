"""Networks and sizes that nothing was tuned for, to show that the speed of `models` is general.

The large real networks take minutes to download and export, so they need TROUPE_ALL_NETWORKS=1.
"""

import os

import numpy as np

from tests.bench.floors import floor_microseconds
from tests.bench.harness import Bench
from tests.models.inputs import decoder_cache, decoder_step, images, sentences
from tests.models.zoo import ASSORTED, model_path
from tests.ops.networks import NETWORKS, network_path
from tests.ops.nodes import Dice

# The quantised networks are in the `ops` suite. Piper magnifies rounding beyond a row's tolerance.
LEFT_OUT = {"piper_voice", *(name for name in NETWORKS if name.endswith("_int8"))}


def run(bench: Bench) -> None:
    random = np.random.default_rng(0)
    cases = [
        *(
            (name, " x ".join(map(str, shape)), {"x": random.standard_normal((1, *shape), "f4")})
            for name, shape in ASSORTED.items()
        ),
        ("mobilenetv2", "three images", images(3)),
        ("resnet18", "four images", images(4)),
        ("minilm", "41 tokens", sentences(1, 41)),
        ("minilm", "400 tokens", sentences(1, 400)),
        ("distilgpt2", "30 tokens after 5", decoder_step([262] * 30, decoder_cache(5))),
        ("distilgpt2", "one token after 700", decoder_step([262], decoder_cache(700))),
    ]
    for model, case, inputs in cases:
        if bench.wants(name := f"{model}, {case}"):
            bench.compare(name, model_path(model), inputs, find_floor=floor_microseconds)
    for name, network in NETWORKS.items():
        is_at_hand = network.is_small or os.environ.get("TROUPE_ALL_NETWORKS")
        if is_at_hand and name not in LEFT_OUT and bench.wants(name):
            bench.compare(
                name, network_path(name), network.inputs(Dice(2), 2), find_floor=floor_microseconds
            )
