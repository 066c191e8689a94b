"""The real models that the tests and benchmarks run, fetched or exported once into the cache.

    python -m tests.models.zoo [NAME...]

prints the path of each model, making it first if it is missing.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "troupe"


def fetch_minilm(target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), target)


def fetch_silero_vad(target: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "silero-vad==6.3"]
    subprocess.run([*download, "--dest", str(target.parent)], check=True)
    with zipfile.ZipFile(next(target.parent.glob("*.whl"))) as wheel:
        target.write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))


def export_with_pytorch(target: Path) -> None:
    """Uses a process of its own, which keeps PyTorch's threads and memory out of the caller's."""
    script = Path(__file__).with_name("export.py")
    subprocess.run([sys.executable, script, target], check=True, stdout=sys.stderr)


# Networks with random weights, each with the shape of one input.
ASSORTED = {
    "efficientnet_b0": (3, 224, 224),
    "mobilenetv3_large_100": (3, 192, 256),
    "rexnet_100": (3, 200, 136),
    "regnety_004": (3, 224, 224),
    "regnetx_016": (3, 160, 160),
    "convnext_atto": (3, 256, 256),
    "densenet121": (3, 128, 128),
    "inception_v3": (3, 171, 171),
    "vit_tiny_patch16_224": (3, 224, 224),
    "unet": (3, 144, 176),
    "separable_speech": (80, 500),
    "dilated_audio": (1, 8000),
}


def export_assorted(target: Path) -> None:
    script, sizes = Path(__file__).with_name("assorted.py"), map(str, ASSORTED[target.stem])
    subprocess.run([sys.executable, script, target, *sizes], check=True, stdout=sys.stderr)


MAKERS: dict[str, Callable[[Path], None]] = {
    "minilm": fetch_minilm,
    "silero_vad": fetch_silero_vad,
    "resnet18": export_with_pytorch,
    "distilgpt2": export_with_pytorch,
    "resnet50": export_with_pytorch,
    "mobilenetv2": export_with_pytorch,
    **dict.fromkeys(ASSORTED, export_assorted),
}


def cached(path: Path, make: Callable[[Path], None]) -> Path:
    """Makes the file or folder if it is missing. An interruption leaves nothing in the cache."""
    if not path.exists():
        print(f"Preparing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            make(draft)
            draft.replace(path)
    return path


def cached_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """For a model of several files."""

    def make(draft: Path) -> None:
        draft.mkdir()
        fill(draft)

    return cached(folder, make)


def model_path(name: str) -> Path:
    return cached(CACHE / "models" / f"{name}.onnx", MAKERS[name])


def chat_checkpoint() -> Path:
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.safetensors", "*.txt"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


def chat_model_path(precision: str) -> Path:
    """SmolLM2-135M in "int4" or "fp32", as ONNX Runtime GenAI's builder writes it."""

    def build(folder: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        options = ["-p", precision, "-c", str(folder.parent), "--extra_options", "hf_token=false"]
        subprocess.run(
            [*builder, "-i", chat_checkpoint(), "-o", folder, *options],
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            check=True,
            stdout=sys.stderr,
        )

    return cached_folder(CACHE / "chat" / precision, build) / "model.onnx"


if __name__ == "__main__":
    for wanted in sys.argv[1:] or MAKERS:
        print(model_path(wanted))
