"""Fixtures for every pytest suite. They test the build that TROUPE_BUILD names (default: build)."""

import subprocess
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from tests.models.troupe import COMMAND

if TYPE_CHECKING:
    from tests.models.running import Runtime


@pytest.fixture(scope="session")
def troupe() -> Callable[..., subprocess.CompletedProcess[str]]:
    """Runs the command line: `troupe("inspect", path, cwd=...)`. The caller checks the status."""

    def run(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (COMMAND, *arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def runtime() -> Iterator["Runtime"]:
    from tests.models.running import Runtime

    with Runtime(workers=2) as created:
        yield created


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--graphs", type=int, default=200, help="how many random graphs of each kind")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first one")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test that takes `graph_seed` runs once for each seed."""
    if "graph_seed" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ("--first-seed", "--graphs"))
        metafunc.parametrize("graph_seed", range(first, first + count))
