"""Exports T5-small's decoder, with its cache: `python export_t5_decoder.py FILE`."""

import sys
from typing import Any

import torch
import transformers

PARTS = [f"{side}.{kind}" for side in ("decoder", "encoder") for kind in ("key", "value")]


class Step(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: torch.Tensor, encoded: torch.Tensor, *past: torch.Tensor) -> Any:
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(past) // len(PARTS)):
            own.update(*past[4 * layer : 4 * layer + 2], layer)
            cross.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        cache = transformers.EncoderDecoderCache(own, cross)
        result = self.network(decoder_input_ids=ids, encoder_outputs=(encoded,), cache=cache)
        return result.logits, *(x for layer in own.layers for x in (layer.keys, layer.values))


def export(target: str) -> None:
    network = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    names = [f"{layer}.{part}" for layer in range(network.config.num_layers) for part in PARTS]
    inputs = {
        "input_ids": torch.ones(1, 1, dtype=torch.int64),
        "encoder_hidden_states": torch.zeros(1, 5, 512),
    }
    free = {"encoder_hidden_states": {1: "encoder_length"}}
    for name in names:
        is_own = "decoder" in name
        inputs[f"past_key_values.{name}"] = torch.zeros(1, 8, 3 if is_own else 5, 64)
        free[f"past_key_values.{name}"] = {2: "past_length" if is_own else "encoder_length"}
    torch.onnx.export(
        Step(network).eval(),
        tuple(inputs.values()),
        target,
        input_names=list(inputs),
        output_names=["logits", *(f"present.{name}" for name in names if "decoder" in name)],
        dynamic_axes=free,
        dynamo=False,
    )


if __name__ == "__main__":
    export(sys.argv[1])
