"""Running models on a named device, and reading where their launches went."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import onnx

from tests.models.troupe import COMMAND, Model, Runtime


class DeviceRuntime(Runtime):
    """Loads every model for one device."""

    def __init__(self, device: str, strict: bool = False, plugins: Path | None = None) -> None:
        super().__init__(plugin_dirs=[plugins] if plugins else [])
        self.device, self.strict = device, strict

    def limit_memory(self, size: int) -> None:
        self.set_memory_limit(size)

    def load(self, model: Path | bytes, **options: Any) -> Model:
        return super().load(model, device=self.device, strict_device=self.strict, **options)


def parse(text: str) -> bytes:
    """A graph in ONNX's text form, from its signature on."""
    header = '<ir_version: 8, opset_import: ["": 17, "com.example": 1]> graph '
    return bytes(onnx.parser.parse_model(header + text).SerializeToString())


def launches(model: bytes, *options: object) -> list[dict[str, Any]]:
    """As `troupe inspect` lists them."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(model)
        command = [str(word) for word in (COMMAND, "inspect", file.name, "--json", *options)]
        report = subprocess.run(command, capture_output=True, check=True).stdout
    return list(json.loads(report)["launches"])


def placement(model: bytes, *options: object) -> list[str]:
    return [f"{each['device']} {each['primitive']}" for each in launches(model, *options)]
