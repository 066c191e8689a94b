"""Real models: a warm run, then the time and memory from load to first result."""

from tests.bench.harness import Bench
from tests.bench.precisions import compare_precisions
from tests.models.inputs import decoder_cache, decoder_step, images, sentences, speech_chunks
from tests.models.zoo import model_path


def run(bench: Bench) -> None:
    # The first case of each model also serves for its start.
    models = {
        "silero_vad": {"one chunk": speech_chunks(16000, 1)[0]},
        "mobilenetv2": {"one image": images(1)},
        "resnet18": {"one image": images(1)},
        "resnet50": {"one image": images(1)},
        "minilm": {
            "16 tokens": sentences(1, 16),
            "128 tokens": sentences(1, 128),
            "8 x 64 tokens": sentences(8, 64),
        },
        "distilgpt2": {"one token after 128": decoder_step([262], decoder_cache(128))},
    }
    compare_precisions(
        bench,
        (
            (name, model_path(model), inputs)
            for model, cases in models.items()
            for case, inputs in cases.items()
            if bench.wants(name := f"{model}, {case}")
        ),
    )
    for model, cases in models.items():
        bench.compare_start(model, model_path(model), next(iter(cases.values())))
