"""Small models and input files for the command line's tests."""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, sync_playwright


@pytest.fixture(autouse=True)
def work_in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def graph() -> Callable[..., str]:
    """Saves a JSON graph of one node, whose inputs are given as `name=(type, shape)`."""

    def save(op: str, **inputs: tuple[str, Any]) -> str:
        ports = [{"name": name, "type": t, "shape": shape} for name, (t, shape) in inputs.items()]
        node = {"op": op, "inputs": list(inputs), "outputs": ["y"]}
        model = {"troupe": 1, "inputs": ports, "nodes": [node], "outputs": ["y"]}
        Path("graph.json").write_text(json.dumps(model))
        return "graph.json"

    return save


@pytest.fixture
def fails(troupe: Callable[..., Any]) -> Callable[..., None]:
    """Requires one line on standard error that holds each of the words, and no other output."""

    def check(*arguments: object, saying: list[str]) -> None:
        result = troupe(*arguments)
        assert (result.returncode, result.stdout) == (1, "")
        [line] = result.stderr.splitlines()
        assert [word for word in saying if word not in line] == [], line

    return check


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
