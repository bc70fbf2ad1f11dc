"""The interface of `onnx.backend`. The module itself serves as the back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ..ir.errors import Error
from ..loading import load
from ..runtime.devices import find_device
from ..runtime.model import Model
from ..runtime.values import on_host
from .graphs import standard_domain
from .tensors import element_type_named, parse_tensor, type_code

_OPTIONS = ("threads", "precision", "operators")


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, one array, or a list in the order of `model.inputs`. Outputs can be read by name too."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self.model.inputs):
                raise Error(f"{len(values)} values were given, but the model has {len(self.model.inputs)} inputs")
            inputs = {port.name: value for port, value in zip(self.model.inputs, values, strict=False)}
        return self._outputs(*self.model.run({name: _unpacked(value) for name, value in inputs.items()}).values())


def _unpacked(value: Any) -> Any:
    return parse_tensor(value.SerializeToString()) if isinstance(value, onnx.TensorProto) else value


def _model_of(node: onnx.NodeProto, feeds: Mapping[str, Any], outputs_info: Any, opset: int | None) -> onnx.ModelProto:
    def declared(name: str, dtype: Any, shape: Any) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, type_code(element_type_named(dtype)), shape)

    def described(name: str, value: Any) -> onnx.ValueInfoProto:
        if not isinstance(value, list):
            return declared(name, value.dtype, value.shape)
        item = declared(name, value[0].dtype if value else np.float32, None).type
        return onnx.helper.make_value_info(name, onnx.helper.make_sequence_type_proto(item))

    names, domain = list(filter(None, node.output)), standard_domain(node.domain)
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    if outputs_info:
        outputs = [declared(name, dtype, None) for name, (dtype, _) in zip(names, outputs_info, strict=True)]
    versions = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    versions[domain] = opset or versions.get(domain, 1)
    return onnx.helper.make_model(
        onnx.helper.make_graph([node], node.op_type, [described(*feed) for feed in feeds.items()], outputs),
        opset_imports=[onnx.helper.make_opsetid(*entry) for entry in versions.items()],
    )


class Backend(base.Backend):
    """Devices are CPU, CUDA and CUDA:N. `threads`, `precision` and `operators` go to `directrix.load`."""

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> Prepared:
        return Prepared(load(model, _device(device), **{name: options[name] for name in _OPTIONS if name in options}))

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except Error:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`inputs` is a dict, or a list with a value for each input that the node does not omit."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise Error(f"{len(inputs)} values were given, but the node has {len(names)} inputs")
            inputs = dict(zip(names, inputs, strict=True))
        feeds = {name: _arrays(_unpacked(value)) for name, value in inputs.items()}
        return cls.prepare(_model_of(node, feeds, outputs_info, options.get("opset_version")), device, **options).run(
            feeds
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            find_device(_device(device))
        except Error:
            return False
        return True


def _arrays(value: Any) -> Any:
    is_sequence = isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)
    return value if is_sequence else np.asarray(on_host(value))


def _device(name: str) -> str:
    return name.lower().replace("cpu:0", "cpu")


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
