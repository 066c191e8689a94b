"""The package, with outputs as lists, which is how the references give them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tests.models.troupe import BUILD, Array, Closing

# isort: split
import troupe

TroupeError = troupe.Error

if (BUILD / "python/_native.la").stat().st_mtime < (BUILD / "libinternal.la").stat().st_mtime:
    raise ImportError(f"the package is older than the library: make -C {BUILD} python/_native.la")


class Model(Closing):
    def __init__(self, loaded: troupe.Model) -> None:
        self.loaded, self.runtime = loaded, loaded.runtime

    def in_order(self, outputs: Mapping[str, Array]) -> list[Array]:
        return [outputs[port.name] for port in self.loaded.outputs]

    def run(self, inputs: Mapping[str, Array], **options: Any) -> list[Array]:
        return self.in_order(self.loaded.run(inputs, **options))

    def close(self) -> None:
        self.loaded.close()


class Call(Closing):
    """A model with its inputs, to be run any number of times."""

    def __init__(self, model: Model, inputs: Mapping[str, Array]) -> None:
        self.model, self.inputs = model, dict(inputs)
        self.outputs: dict[str, Array] = {}

    def run_within(self, timeout_ns: int) -> None:
        self.model.loaded.run(self.inputs, timeout=timeout_ns / 1e9)

    def run(self) -> None:
        """Runs the model, once the previous run's outputs are released."""
        self.outputs.clear()
        self.outputs = self.model.loaded.run(self.inputs)

    def results(self) -> list[Array]:
        return [array.copy() for array in self.model.in_order(self.outputs)]

    def close(self) -> None:
        self.outputs.clear()


class Runtime(troupe.Runtime):
    def __init__(
        self, workers: int = 2, allocator: int = 0, plugin_dirs: Iterable[Path] = ()
    ) -> None:
        """`allocator` is the address of a trp_allocator."""
        self._allocator_address = allocator
        super().__init__(workers, plugin_dirs=plugin_dirs)

    def load(self, model: Path | bytes, **options: Any) -> Model:
        return Model(troupe.Model(model, runtime=self, **options))

    @property
    def handle(self) -> Any:
        """The trp_runtime, for calls that the package does not offer."""
        from tests.eager.c_api import pointer_in

        return pointer_in(self._open(), b"trp_runtime")
