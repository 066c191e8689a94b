"""The build under test, which TROUPE_BUILD names (default: build), and its Python package.

with Runtime(workers=2) as runtime, runtime.load(model) as loaded:
    outputs = loaded.run({"x": x})
"""

import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TROUPE_BUILD", "build")
COMMAND = BUILD / "tools" / "troupe"
SITE = BUILD / "python" / "site"
sys.path.insert(0, str(SITE))

# Indexed by trp_dtype. NumPy has no bfloat16.
DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(code)
    for number, code in enumerate(
        ("", "f4", "u1", "i1", "u2", "i2", "i4", "i8", "", "?", "f2", "f8", "u4", "u8")
    )
    if code
}
DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


class Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


# The package is imported only when one of these is. A sanitized build's needs a preloaded runtime,
# and a benchmark's other contestants must not pay for it.
_NAMES = ("Call", "Model", "Runtime", "TroupeError")
if TYPE_CHECKING:
    from tests.models.running import Call as Call
    from tests.models.running import Model as Model
    from tests.models.running import Runtime as Runtime
    from tests.models.running import TroupeError as TroupeError


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    return getattr(importlib.import_module("tests.models.running"), name)
