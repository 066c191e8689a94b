"""What models and runtimes say of themselves."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]


class Port(NamedTuple):
    """An input or output. None stands for what the model does not declare."""

    name: str
    dtype: str | None  # As NumPy spells it, such as "float32"; or "string".
    shape: tuple[int | str | None, ...] | None  # A free size is its name, or None.
    has_default: bool
    # A classifier's classes: the names of the columns of scores.
    labels: tuple[int | str, ...] = ()
    # Or "sequence", whose items `dtype` and `shape` describe; or "map", whose values they do.
    kind: str = "tensor"
    key_dtype: str | None = None
    is_optional: bool = False


class Metadata(NamedTuple):
    producer: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    properties: dict[str, str]


class Placement(NamedTuple):
    """Where the plan that was used last runs."""

    device: str
    launches: int
    fallback_launches: int  # Those that the device declined, which run on the CPU.


class Histogram(NamedTuple):
    """Bucket i counts times below 2**i microseconds that no earlier one does."""

    counts: tuple[int, ...]
    total_seconds: float


class Counters(NamedTuple):
    succeeded: int
    failed: int
    batched: int  # Runs that were done together with others.
    queued: Histogram
    running: Histogram


class Memory(NamedTuple):
    """Bytes in all tensors but weights and inputs."""

    live: int
    cached: int
    peak: int
    peak_in_runs: int
