"""The wheel's two commands, which are programs in the package's bin/."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def troupe() -> None:
    _become("troupe")


def troupe_trace() -> None:
    _become("troupe-trace")
