"""troupe and its peers as generators of text, each on its own form of SmolLM2-135M in 4 bits."""

import asyncio
import importlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from tests.models.inputs import chat_step
from tests.models.reference import import_onnxruntime
from tests.models.troupe import Array
from tests.models.zoo import CACHE, cached_folder, chat_checkpoint, chat_model_path


class Generator(Protocol):
    name: ClassVar[str]

    def __init__(self, threads: int) -> None:
        """Imports the engine's library, and nothing more."""

    def load(self, context: int) -> None:
        """A conversation will have at most `context` tokens."""

    def restart(self) -> None:
        """Begins a new conversation."""

    def feed(self, tokens: list[int]) -> Array:
        """The logits of the token that follows."""


class Troupe:
    name: ClassVar[str] = "troupe"
    options: ClassVar[dict[str, Any]] = {}

    def __init__(self, threads: int) -> None:
        self.running = importlib.import_module("tests.models.running")
        self.threads = threads

    def load(self, context: int) -> None:
        runtime = self.running.Runtime(self.threads)
        self.model = runtime.load(chat_model_path("int4"), **self.options).loaded

    def restart(self) -> None:
        self.state, self.length = self.model.new_state(), 0

    def feed(self, tokens: list[int]) -> Array:
        logits: Array = self.model.run(chat_step(tokens, self.length), self.state)["logits"]
        self.length += len(tokens)
        return np.array(logits[0, -1])

    def converse_at_once(self, prompts: Sequence[list[int]], count: int) -> float:
        """The seconds in which each prompt, once all are read, is continued by `count` tokens."""

        async def generate(state: Any, past: int) -> None:
            token = 0
            for length in range(past, past + count):
                outputs = await self.model.run_async(chat_step([token], length), state)
                token = int(outputs["logits"].argmax())

        async def generate_all() -> float:
            clock = asyncio.get_running_loop().time
            start = clock()
            await asyncio.gather(*map(generate, states, map(len, prompts)))
            return clock() - start

        states = [self.model.new_state() for _ in prompts]
        for prompt, state in zip(prompts, states, strict=True):
            self.model.run(chat_step(prompt, 0), state)
        return asyncio.run(generate_all())


class TroupeLast(Troupe):
    name = "troupe, last logits"
    options: ClassVar[dict[str, Any]] = {"last_position": True}


class TroupeFast(Troupe):
    name = "troupe, last logits, fast"
    options: ClassVar[dict[str, Any]] = {"last_position": True, "precision": "fast"}


class GenAi:
    name: ClassVar[str] = "ONNX Runtime GenAI"

    def __init__(self, threads: int) -> None:
        import_onnxruntime()
        self.genai = importlib.import_module("onnxruntime_genai")
        self.genai.disable_telemetry_events()
        self.threads = threads

    def load(self, context: int) -> None:
        config = self.genai.Config(str(chat_model_path("int4").parent))
        options = {"session_options": {"intra_op_num_threads": self.threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = self.genai.Model(config)
        self.parameters = self.genai.GeneratorParams(self.model)
        self.parameters.set_search_options(max_length=context)

    def restart(self) -> None:
        self.generator = None  # Frees its cache first.
        self.generator = self.genai.Generator(self.model, self.parameters)

    def feed(self, tokens: list[int]) -> Array:
        assert self.generator
        self.generator.append_tokens(np.array(tokens, np.int32))
        return np.asarray(self.generator.get_logits()).reshape(-1)


class LlamaCpp:
    """It computes only the last position's logits, and keeps keys and values in float16."""

    name: ClassVar[str] = "llama.cpp"
    flash_attention: ClassVar[bool] = False

    def __init__(self, threads: int) -> None:
        self.llama = importlib.import_module("llama_cpp")
        self.threads = threads

    def load(self, context: int) -> None:
        llama = self.llama
        self.silence = llama.llama_log_callback(lambda *_: None)
        llama.llama_log_set(self.silence, None)
        llama.llama_backend_init()
        model = llama.llama_model_load_from_file(
            bytes(gguf_path()), llama.llama_model_default_params()
        )
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = context
        settings.n_threads = settings.n_threads_batch = self.threads
        settings.flash_attn_type = int(self.flash_attention)
        self.context = llama.llama_init_from_model(model, settings)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def restart(self) -> None:
        self.llama.llama_memory_clear(self.llama.llama_get_memory(self.context), False)

    def feed(self, tokens: list[int]) -> Array:
        ids = (self.llama.llama_token * len(tokens))(*tokens)
        if self.llama.llama_decode(self.context, self.llama.llama_batch_get_one(ids, len(ids))):
            raise RuntimeError("llama_decode failed")
        logits = self.llama.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(logits, (self.vocabulary,)).copy()


class LlamaCppFlash(LlamaCpp):
    name = "llama.cpp, flash attention"
    flash_attention = True


def write_gguf(folder: Path) -> None:
    """Every matrix is in Q4_0, the embedding too, so it has no more to read than the ONNX file."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((chat_checkpoint() / "config.json").read_text())
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    head_size = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in load_file(chat_checkpoint() / "model.safetensors").items():
        weight, kind = tensor.float().numpy(), gguf.GGMLQuantizationType.F32
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves.
            halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        if weight.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q4_0
        new_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(new_name, gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_path() -> Path:
    return cached_folder(CACHE / "chat" / "gguf", write_gguf) / "model.gguf"
