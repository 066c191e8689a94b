"""The graph in docs/json.md, as other systems save and read it."""

import locale
import subprocess

import numpy as np
import pytest

from tests.docs.manual import listings
from tests.models.troupe import ROOT


@pytest.fixture
def decimal_comma(tmp_path, monkeypatch):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "comma"], check=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    locale.setlocale(locale.LC_NUMERIC, "comma")
    assert locale.localeconv()["decimal_point"] == ","
    yield
    locale.setlocale(locale.LC_NUMERIC, "C")


def test_json_graph_saved_on_windows_and_read_in_germany(runtime, decimal_comma):
    [graph] = listings(ROOT / "docs/json.md", "json")
    with runtime.load(graph.replace("\n", "\r\n").encode("utf-8-sig")) as model:
        for x in ([[1, -1]], [[-1, 1]]):
            np.testing.assert_array_equal(model.run({"x": np.float32(x)})[0], [[3, 3, 3.5]])
