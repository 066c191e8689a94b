"""The accuracy promise holds on Vulkan too."""

import pytest

from tests.accuracy.test_halves import test_fusion_changes_no_bit, test_value  # noqa: F401
from tests.accuracy.test_products import DATA, Product, assert_counts_are_exact, assert_promise
from tests.plugins.devices import DeviceRuntime

PRODUCTS = [
    Product("tiled", 32, 48, (12, 12), (3, 3)),
    Product("tiled", 5000, 40, (13,)),
    Product("vector", 6000, 12, (3,)),
    Product("direct", 9000, 3, (2,)),
]


@pytest.fixture
def device():
    with DeviceRuntime("vulkan") as runtime:
        yield runtime


@pytest.mark.parametrize("product", PRODUCTS, ids=str)
def test_each_element_keeps_the_promise(product):
    with DeviceRuntime("vulkan", strict=True) as runtime:
        for data in DATA:
            assert_promise(product, runtime, data)
        assert_counts_are_exact(product, runtime)
