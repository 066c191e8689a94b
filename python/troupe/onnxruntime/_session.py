"""InferenceSession, over a troupe.Model."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from troupe._errors import Error, InputError
from troupe._model import Model
from troupe._records import Array, Port
from troupe._runtime import Runtime, StrPath
from troupe._source import Source
from troupe.onnxruntime import _errors
from troupe.onnxruntime._errors import InvalidArgument, translate
from troupe.onnxruntime._options import DATA_DIR_KEY, RunOptions, SessionOptions
from troupe.onnxruntime._values import OrtValue, check_device, type_name

PROVIDER = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

runtime: Runtime | None = None  # Set by install.


@dataclasses.dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@functools.cache
def _async_threads(process: int) -> ThreadPoolExecutor:
    """By process, since a child of a fork has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="troupe-run-async")


def _describe(port: Port, fixed_sizes: Mapping[str, int]) -> NodeArg:
    type_ = type_name(port.dtype)
    shape = [fixed_sizes.get(n, n) if isinstance(n, str) else n for n in port.shape or ()]
    if port.labels:
        key = "string" if isinstance(port.labels[0], str) else "int64"
        type_, shape = f"seq(map({key},{type_}))", []
    elif port.kind == "map":
        type_, shape = f"map({port.key_dtype},{type_})", []
    elif port.kind == "sequence":
        type_, shape = f"seq({type_})", []
    return NodeArg(port.name, f"optional({type_})" if port.is_optional else type_, shape)


def _as_declared(port: Port, output: Array) -> Any:
    """A classifier's dictionary for each row."""
    return [dict(zip(port.labels, row, strict=True)) for row in output.tolist()]


def _is_text(value: object) -> bool:
    return isinstance(value, str | bytes)


def _as_text(value: Any) -> Array:
    """ONNX Runtime takes any object for a string, so a missing value becomes "nan" or "None"."""
    given = np.asarray(value, object)
    texts = [each if _is_text(each) else str(each) for each in given.flat]
    return np.array(texts, object).reshape(given.shape)


def _check_providers(providers: Providers | None) -> None:
    """ONNX Runtime, too, warns and goes on with the CPU."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != PROVIDER:
            warnings.warn(f"provider {name!r} is not available; using {PROVIDER}", stacklevel=3)


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **tuning: object,
    ) -> None:
        _check_providers(providers)
        self._sess_options = sess_options or SessionOptions()
        for option in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._sess_options, option):
                warnings.warn(f"troupe writes no file for {option}", stacklevel=2)
        data_dir = self._sess_options._entries.get(DATA_DIR_KEY)
        self._fixed_sizes = dict(self._sess_options._fixed_sizes)
        # ONNX Runtime's private attributes, which applications read all the same.
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model_bytes = path_or_bytes if is_bytes else None
        self._model_path = None if is_bytes else str(path_or_bytes)
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._pruned: dict[frozenset[str], Model] = {}
        try:
            self._source = Source(path_or_bytes, data_dir)
            self._model = Model(self._source, runtime=runtime)
        except Error as error:
            raise translate(error) from None
        self._output_names = [port.name for port in self._model.outputs]
        self._inputs = {port.name: port for port in self._model.inputs}
        self._scalars = {port.name for port in self._model.inputs if port.shape == ()}
        self._labelled = [port for port in self._model.outputs if port.labels]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        model, stop_flag = self._model, None
        try:
            if run_options is not None:
                stop_flag = run_options._stop_flag
                if output_names and run_options.only_execute_path_to_fetches:
                    model = self._model_for(frozenset(output_names))
            if self._fixed_sizes:
                self._check_fixed_sizes(input_feed)
            for name, value in input_feed.items():
                if type(value) is not np.ndarray or (name in self._scalars and value.ndim):
                    input_feed = self._as_accepted(input_feed)
                    break
            try:
                outputs = model.run(input_feed, stop_flag=stop_flag)
            except InputError:  # Looking at every string first would slow the runs that succeed.
                if not (converted := self._converted_to_text(input_feed)):
                    raise
                outputs = model.run({**input_feed, **converted}, stop_flag=stop_flag)
        except Error as error:
            raise translate(error) from None
        for port in self._labelled:
            if port.name in outputs:
                outputs[port.name] = _as_declared(port, outputs[port.name])
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as name:
            raise InvalidArgument(f"the model has no output {name}") from None

    def _converted_to_text(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        return {
            name: _as_text(feed[name])
            for name, port in self._inputs.items()
            if name in feed
            and (port.kind, port.dtype) == ("tensor", "string")
            and getattr(feed[name], "dtype", np.dtype(object)).kind == "O"
            and not all(map(_is_text, np.asarray(feed[name], object).flat))
        }

    def _as_accepted(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """ONNX Runtime skips None, forces a list to the declared type, and takes [1] as []."""
        given = {name: value for name, value in feed.items() if value is not None}
        for name in given.keys() & self._inputs.keys():
            port, is_list = self._inputs[name], isinstance(given[name], list)
            if is_list and port.kind == "map" and len(given[name]) == 1:
                given[name] = given[name][0]
            elif is_list and port.kind == "tensor" and port.dtype in np.sctypeDict:
                given[name] = np.array(given[name], port.dtype)
            if name in self._scalars and getattr(given[name], "shape", None) == (1,):
                given[name] = np.reshape(given[name], ())
        return given

    def _check_fixed_sizes(self, feed: Mapping[str, ArrayLike]) -> None:
        for name in feed.keys() & self._inputs.keys():
            for dim, size in zip(
                self._inputs[name].shape or (), np.shape(feed[name]), strict=False
            ):
                if isinstance(dim, str) and (fixed := self._fixed_sizes.get(dim, size)) != size:
                    raise InvalidArgument(f"input {name!r} has {dim} = {size}, not {fixed}")

    def _model_for(self, outputs: frozenset[str]) -> Model:
        if outputs == set(self._output_names):
            return self._model
        if outputs not in self._pruned:
            self._pruned[outputs] = Model(
                self._source, outputs=sorted(outputs), runtime=self._model.runtime
            )
        return self._pruned[outputs]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        callback: Callable[[list[Array], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error)
            try:
                callback(outputs, user_data, problem)
            except Exception as error:  # The pool would hide it.
                sys.excepthook(type(error), error, error.__traceback__)

        _async_threads(os.getpid()).submit(work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        bound = iobinding._outputs
        if not bound:
            raise RuntimeError("at least one output must be bound")
        arrays = self.run(list(bound), iobinding._inputs, run_options)
        iobinding._results = []
        for (name, value), array in zip(bound.items(), arrays, strict=False):
            if value is not None:
                if (value.numpy().shape, value.numpy().dtype) != (array.shape, array.dtype):
                    raise InvalidArgument(f"output {name!r} is {array.dtype} {list(array.shape)}")
                value.update_inplace(array)
            iobinding._results.append(value or OrtValue(array))

    def get_inputs(self) -> list[NodeArg]:
        return [
            _describe(port, self._fixed_sizes)
            for port in self._model.inputs
            if port.is_optional or not port.has_default
        ]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [
            _describe(port, self._fixed_sizes)
            for port in self._model.inputs
            if port.has_default and not port.is_optional
        ]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port, self._fixed_sizes) for port in self._model.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        about = self._model.metadata
        return ModelMetadata(
            about.producer,
            about.domain,
            about.description,
            about.graph_name,
            about.graph_description,
            about.version,
            dict(about.properties),
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _check_providers(providers)

    def disable_fallback(self) -> None:
        """There is one provider."""

    def enable_fallback(self) -> None:
        """There is one provider."""

    def end_profiling(self) -> str:
        """No profile is written; `troupe.trace` records one."""
        return ""


class IOBinding:
    """Binds arrays and OrtValues, but not raw addresses."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, ArrayLike] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(self, *arguments: object, **options: object) -> NoReturn:
        raise _errors.NotImplemented("troupe binds no raw addresses; use bind_cpu_input")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """As in ONNX Runtime, the type and shape only describe `buffer_ptr`."""
        check_device(device_type)
        if buffer_ptr is not None:
            raise _errors.NotImplemented("troupe binds no raw addresses; use bind_ortvalue_output")
        self._outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Host memory needs none."""

    def synchronize_outputs(self) -> None:
        """Host memory needs none."""
