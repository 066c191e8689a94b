"""The device moves the numbers of strings, and the host reads them only once they are back."""

import numpy as np

from tests.ops.test_strings import parsed
from tests.plugins.devices import DeviceRuntime


def test_strings_that_the_device_has_moved():
    graph = parsed("(string[n] x, int64[m] at) => (string[m] y) { y = Gather(x, at) }")
    words = np.array([f"word {i}" for i in range(100)], object)
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        for at in (np.arange(100)[::-1], np.arange(100) // 2):
            assert model.run({"x": words, "at": at})[0].tolist() == words[at].tolist()
