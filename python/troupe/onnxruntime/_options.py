"""Session and run options. Those that only tune ONNX Runtime are kept, and change nothing."""

import dataclasses
import enum
from typing import NoReturn

from troupe.onnxruntime import _errors

DATA_DIR_KEY = "session.model_external_initializers_file_folder_path"
# Switches that would change results.
_REFUSED_KEYS = {"session.set_denormal_as_zero", "session.disable_cpu_ep_fallback"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refuse(what: str) -> NoReturn:
    raise _errors.NotImplemented(f"troupe does not implement {what}")


@dataclasses.dataclass(slots=True, eq=False)
class SessionOptions:
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = dataclasses.field(default_factory=dict)
    _fixed_sizes: dict[str, int] = dataclasses.field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _REFUSED_KEYS and value != "0":
            _refuse(key)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        _refuse("overrides by denotation; use add_free_dimension_override_by_name")

    def add_initializer(self, *arguments: object) -> NoReturn:
        _refuse("add_initializer")

    def add_external_initializers(self, *arguments: object) -> NoReturn:
        _refuse("add_external_initializers")

    def register_custom_ops_library(self, *arguments: object) -> NoReturn:
        _refuse("ONNX Runtime's libraries of custom operators")


@dataclasses.dataclass(slots=True, eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = dataclasses.field(default_factory=dict)
    # The run's threads read this byte.
    _stop_flag: bytearray = dataclasses.field(default_factory=lambda: bytearray(1))

    @property
    def terminate(self) -> bool:
        """Set it from any thread to stop the runs that were given these options."""
        return bool(self._stop_flag[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop_flag[0] = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the run options have no entry {key!r}")
        return self._entries[key]

    def add_active_adapter(self, *arguments: object) -> NoReturn:
        _refuse("LoRA adapters")
