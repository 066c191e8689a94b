"""Many more kinds of network and size than `models` has.

The large real networks take minutes to download and export, so they need TROUPE_ALL_NETWORKS=1.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tests.bench.engines import Inputs
from tests.bench.harness import Bench
from tests.bench.precisions import compare_precisions
from tests.models.inputs import decoder_cache, decoder_step, images, sentences
from tests.models.zoo import ASSORTED, model_path
from tests.ops.networks import NETWORKS, network_path
from tests.ops.nodes import Dice

# The quantised networks are a suite of their own. Piper magnifies rounding beyond the tolerance.
LEFT_OUT = {"piper_voice", *(name for name in NETWORKS if name.endswith("_int8"))}


def wanted_cases(bench: Bench) -> Iterator[tuple[str, Path, Inputs]]:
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
            yield name, model_path(model), inputs
    for name, network in NETWORKS.items():
        is_at_hand = network.is_small or os.environ.get("TROUPE_ALL_NETWORKS")
        if is_at_hand and name not in LEFT_OUT and bench.wants(name):
            yield name, network_path(name), network.inputs(Dice(2), 2)
    if bench.wants(name := "text_detector, 736 x 1184"):
        page = np.tile(NETWORKS["text_detector"].inputs(Dice(2), 2)["x"], (12, 5))[..., :736, :1184]
        yield name, network_path("text_detector"), {"x": np.ascontiguousarray(page)}


def run(bench: Bench) -> None:
    compare_precisions(bench, wanted_cases(bench))
