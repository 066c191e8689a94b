"""For configure: prints the flags that the extension needs, or nothing if it cannot be built."""

import sys
import sysconfig
from pathlib import Path

import numpy as np

headers = Path(sysconfig.get_path("include"))
if sys.version_info[:2] >= (3, 11) and (headers / "Python.h").exists():
    print("-isystem", headers, "-isystem", np.get_include())
