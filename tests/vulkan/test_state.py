"""A state stays in the device's memory."""

import pytest

from tests.python import decoders


@pytest.mark.parametrize("name", ["concat", "concat_fast", "scatter", "recurrent"])
def test_any_history_agrees_with_runs_that_have_no_state(name):
    decoders.check_against_stateless_runs(decoders.CASES[name], 0, 25, "vulkan")


def test_a_step_neither_copies_nor_transfers_the_cache():
    decoders.check_that_a_step_copies_no_cache(decoders.CASES["concat"], "vulkan")
