"""ONNX's own test cases, written once into the cache as folders that `troupe check` reads.

    python -m tests.ops.cases

prints their folder.
"""

import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from tests.models.zoo import CACHE

# onnx makes the cases of single operators on demand. This release was the last to ship the others.
LAST_WITH_MODELS = "onnx==1.22.0"
SHIPPED_SUITES = ("simple", "pytorch-converted", "pytorch-operator")


def serialise(value: Any, port: onnx.ValueInfoProto) -> bytes:
    if isinstance(value, onnx.TensorProto):
        return bytes(value.SerializeToString())
    if port.type.HasField("sequence_type"):
        return bytes(numpy_helper.from_list(value, port.name).SerializeToString())
    if port.type.HasField("optional_type"):
        return bytes(numpy_helper.from_optional(value, port.name).SerializeToString())
    return bytes(numpy_helper.from_array(value, port.name).SerializeToString())


def write_node_cases(folder: Path) -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        assert case.model and case.data_sets
        for number, (inputs, outputs) in enumerate(case.data_sets):
            data = folder / case.name / f"test_data_set_{number}"
            data.mkdir(parents=True)
            graph = case.model.graph
            for kind, values, ports in (
                ("input", inputs, graph.input),
                ("output", outputs, graph.output),
            ):
                for index, (value, port) in enumerate(zip(values, ports, strict=False)):
                    (data / f"{kind}_{index}.pb").write_bytes(serialise(value, port))
        onnx.save(case.model, folder / case.name / "model.onnx")


def unpack_shipped_cases(folder: Path, scratch: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", LAST_WITH_MODELS]
    subprocess.run([*download, "--dest", str(scratch)], check=True)
    data = "onnx/backend/test/data"
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        for suite in SHIPPED_SUITES:
            wheel.extractall(scratch, [n for n in wheel.namelist() if f"{data}/{suite}/" in n])
            (scratch / data / suite).rename(folder / suite)


def cases_folder() -> Path:
    """Holds a folder for each suite, and in that one for each case."""
    path = CACHE / f"onnx-{onnx.__version__}-cases"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Path(scratch) / "cases"
            write_node_cases(draft / "node")
            unpack_shipped_cases(draft, Path(scratch))
            draft.replace(path)
    return path


if __name__ == "__main__":
    print(cases_folder())
