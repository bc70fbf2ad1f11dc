"""Sessions."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.errors import Error
from ..loading import load
from ..runtime.signature import Port
from ..runtime.values import unknown_name
from .bindings import IOBinding, OrtValue, tensor_type, unwrapped
from .options import RunOptions, SessionOptions
from .providers import CPU, CUDA, preferred_device

_FILES_NOT_WRITTEN = {
    "optimized_model_filepath": "compiled code goes into the cache instead",
    "enable_profiling": "use `directrix profile`",
}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _type(port: Port) -> str:
    text = tensor_type(port.element_type)
    if port.item:
        text = f"map({port.key_type},{_type(port.item)})" if port.key_type else f"seq({_type(port.item)})"
    return text if port.required or port.has_initializer else f"optional({text})"


def _require_not_terminated(options: RunOptions | None) -> None:
    if options and options.terminate:
        raise Error("the run was not started, as its options say to terminate")


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. `model` is the `directrix.Model` behind it."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        disabled_optimizers: Any = None,
    ) -> None:
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        if not isinstance(self._options, SessionOptions):
            raise Error(f"sess_options is a directrix.SessionOptions, not {type(sess_options).__name__}")
        for name, advice in _FILES_NOT_WRITTEN.items():
            if getattr(self._options, name):
                warnings.warn(f"{name} writes no file; {advice}", stacklevel=2)
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        options, device = self._options, preferred_device(providers, provider_options)
        self.model = load(
            self._source, device, options.intra_op_num_threads or None, options.precision, options.operators
        )

    def get_providers(self) -> list[str]:
        """The first is where the model runs, whatever name it was asked for by."""
        return [CPU] if self.model.device == "cpu" else [CUDA, CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        number = self.model.device.partition(":")[2]
        return {name: {"device_id": number} if name == CUDA else {} for name in self.get_providers()}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """A run never moves to another device."""

    def _described(self, ports: Iterable[Port]) -> list[NodeArg]:
        fixed: Mapping[Any, int] = self._options.dimensions
        return [NodeArg(port.name, _type(port), [fixed.get(size, size) for size in port.shape or ()]) for port in ports]

    def get_inputs(self) -> list[NodeArg]:
        return self._described(port for port in self.model.inputs if not port.has_initializer)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._described(port for port in self.model.inputs if port.has_initializer)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self.model.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        model = self.model
        texts = model.author, model.name, model.domain, model.description, model.graph_description
        return ModelMetadata(*texts, model.version, dict(model.metadata))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        _require_not_terminated(run_options)
        if isinstance(output_names, str):
            raise Error(f"output_names is a list of names or None, not the string {output_names!r}")
        if isinstance(input_feed, Mapping) and OrtValue in map(type, input_feed.values()):
            input_feed = {name: unwrapped(value) for name, value in input_feed.items()}
        results = self.model.run(input_feed)
        try:
            return [results[name] for name in output_names or results]
        except KeyError as error:
            raise unknown_name(error.args[0], "output", results) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        _require_not_terminated(run_options)
        if iobinding.model is not self.model:
            raise Error("the binding was made for another session, or before its providers changed")
        iobinding.evaluate()
