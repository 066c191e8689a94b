"""A published chat model, as ONNX Runtime GenAI's builder writes it, against ONNX Runtime."""

import numpy as np
import pytest

from tests.models.inputs import chat_step, chat_tokens
from tests.models.reference import reference_session
from tests.models.zoo import chat_model_path


class Reference:
    def __init__(self, precision):
        self.session = reference_session(chat_model_path(precision))
        self.names = [port.name for port in self.session.get_inputs() if "past" in port.name]
        self.cache = [np.zeros((1, 3, 0, 64), np.float32)] * len(self.names)

    def __call__(self, inputs):
        cache = dict(zip(self.names, self.cache, strict=True))
        wanted = ["logits", *(name.replace("past_key_values", "present") for name in self.names)]
        logits, *self.cache = self.session.run(wanted, inputs | cache)
        return logits


def with_state(model):
    state = model.loaded.new_state()
    return lambda inputs: model.loaded.run(inputs, state)["logits"]


def generate(run, prompt, count):
    tokens, past = list(prompt), 0
    for _ in range(count):
        logits, past = run(chat_step(tokens[past:], past)), len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def perplexity(run, tokens, piece):
    """Of each token after the first, with the text given in pieces of that many tokens."""
    steps = (chat_step(tokens[at : at + piece], at) for at in range(0, len(tokens), piece))
    logits = np.concatenate([run(step)[0] for step in steps])[:-1]
    logits -= logits.max(axis=1, keepdims=True)
    chosen = logits[np.arange(len(logits)), tokens[1:]]
    return np.exp(np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen))


def test_float32_gives_the_same_64_tokens(runtime):
    prompt = chat_tokens(140)
    expected = generate(Reference("fp32"), prompt, 64)
    assert len(set(expected)) > 10, "the text must vary"
    with runtime.load(chat_model_path("fp32")) as model:
        assert generate(with_state(model), prompt, 64) == expected


@pytest.fixture(scope="module")
def page():
    tokens = chat_tokens(558)
    return tokens, perplexity(Reference("int4"), tokens, len(tokens))


@pytest.mark.parametrize(("precision", "piece"), [(None, 558), (None, 1), ("fast", 7)])
def test_perplexity_in_4_bits_is_within_a_hundredth(runtime, page, precision, piece):
    tokens, expected = page
    assert expected < 200, "the model must make sense of the text"
    with runtime.load(chat_model_path("int4"), precision=precision) as model:
        assert perplexity(with_state(model), tokens, piece) == pytest.approx(expected, rel=0.01)
