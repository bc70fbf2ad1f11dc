"""A node that has custom kernels: chooses one for the device and the types at hand, and runs it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from ... import tensor
from ...backends.arrays import DeviceArray, from_dlpack
from ...ir.dtypes import ElementType, element_type_of
from ...ir.errors import Error, explaining
from ...ir.graph import Tensor
from ...runtime.resources import as_shape
from ...runtime.runner import Runner
from ...runtime.values import Items, on_host, plain, read_only
from ..graphs import Node
from ..registry import Implementation, Operator
from ..tensors import element_type_named, type_of
from .kernels import Call, Kernel, KernelContext
from .schema import Edge, Inferrer, NodeInfo, Schema, users_code

Edges = tuple[Edge | None, ...]

_SHAPES_KEPT = 32  # For each node: how many sets of input shapes keep their inferences and their kernel.


def _edges(values: Sequence[Any]) -> Edges:
    """A sequence or a map has neither a type nor a shape here."""
    return tuple(
        None if value is None else Edge(type_of(value).numpy, value.shape) if hasattr(value, "shape") else Edge()
        for value in values
    )


def _without_shapes(edges: Edges) -> Edges:
    return tuple(edge and Edge(edge.dtype) for edge in edges)


def _types(edges: Edges) -> list[ElementType | None]:
    return [None if edge is None or edge.dtype is None else element_type_of(edge.dtype) for edge in edges]


class CustomNode:
    def __init__(self, node: Node, schema: Schema | None, kernels: Sequence[Kernel]) -> None:
        self._node, self._schema, self._kernels = node, schema, kernels
        for label in (label for kernel in kernels for label in kernel.types):
            if not schema or label not in schema.types:
                raise Error(f"a kernel constrains the type {label!r}, which no schema of the operator has")
        self._making = threading.Lock()
        self._chosen = cache(self._choose)
        self._described = lru_cache(_SHAPES_KEPT)(self._describe)
        self._made = lru_cache(_SHAPES_KEPT)(self._make)
        self._uploaded: dict[tuple[str, str], DeviceArray] = {}

    def __call__(self, device: str, inputs: Sequence[Any]) -> Operator | None:
        return self._chosen(device, _without_shapes(_edges(inputs)))

    def _labels(self, inputs: Edges, outputs: Edges = ()) -> dict[str, ElementType]:
        return self._schema.bind(_types(inputs), _types(outputs)) if self._schema else {}

    def _choose(self, device: str, inputs: Edges) -> Operator | None:
        labels = self._labels(inputs, self._described(device, inputs, None).outputs)
        # A kernel for the CPU serves a GPU too, through copies, but only as a last resort.
        fitting = [
            kernel
            for kernel in self._kernels
            if kernel.device in (None, device, "cpu")
            and all(labels[label] in allowed for label, allowed in kernel.types.items() if label in labels)
        ]
        if not fitting:
            if self._node.is_built_in:
                return None
            found = ", ".join(f"{label} = {kind}" for label, kind in labels.items())
            raise Error(f"none of its kernels is for {device}{f' with {found}' if found else ''}")
        kernel = max(fitting, key=lambda kernel: (kernel.since or 0, kernel.device in (None, device)))
        if kernel.is_traced:
            return Operator(traced=Implementation(partial(self._trace, kernel, device), takes_attributes=False))
        return Operator(hosted=Implementation(partial(self._run, kernel), downloads=False, takes_attributes=False))

    def _describe(self, device: str, inputs: Edges, infer_shapes: Inferrer | None) -> NodeInfo:
        node, schema = self._node, self._schema
        outputs, attributes = tuple(Edge() if name else None for name in node.outputs), node.attributes
        if schema:
            labels = self._labels(inputs)
            outputs = tuple(edge and Edge(schema.output_dtype(at, labels)) for at, edge in enumerate(outputs))
            inputs += (None,) * (len(schema.inputs) - len(inputs))
            outputs += (None,) * (len(schema.outputs) - len(outputs))
            attributes = schema.defaults | attributes
        info = NodeInfo(node.proto.name or node.label, node.opset, attributes, inputs, outputs, device)
        if schema and schema.infer_types:
            info = _inferred(info, "type", schema.infer_types, lambda _, kind: Edge(element_type_named(kind).numpy))
        if infer_shapes:
            info = _inferred(info, "shape", infer_shapes, lambda edge, shape: Edge(edge.dtype, as_shape(shape)))
        return info

    def _inferrer(self, kernel: Kernel) -> Inferrer | None:
        return kernel.infer_shapes or (self._schema.infer_shapes if self._schema else None)

    def _make(self, kernel: Kernel, device: str, inputs: Edges) -> Call:
        declared = sum(not formal.is_variadic for formal in self._schema.inputs) if self._schema else 0
        if not kernel.is_factory:
            return Call(kernel.function, self._node.attributes, self._schema.defaults if self._schema else {}, declared)
        info = self._described(device, inputs, None if kernel.has_dynamic_shapes else self._inferrer(kernel))
        with users_code("kernel's factory"):
            made = kernel.function(info)
        return Call(made, {}, {}, declared)

    def _call(self, kernel: Kernel, device: str, inputs: Edges) -> Call:
        knows_shapes = kernel.is_factory and not kernel.has_dynamic_shapes
        with self._making:
            return self._made(kernel, device, inputs if knows_shapes else _without_shapes(inputs))

    def _results(self, returned: Any, info: NodeInfo, convert: Callable[[Any], Any]) -> list[Any]:
        """One value for each output of the node, checked against what was inferred."""
        is_several = isinstance(returned, tuple | list) and not isinstance(returned, Items)
        values = [*(returned if is_several else [returned]), *[None] * len(info.outputs)]
        results = []
        for at, (edge, value) in enumerate(zip(info.outputs, values, strict=False)):
            with explaining(f"output {at} of its kernel"):
                results.append(edge and _checked(value, edge, convert))
        self._labels(info.inputs, _edges(results))
        return results

    def _trace(self, kernel: Kernel, device: str, *inputs: Tensor | None) -> list[Any]:
        edges = _without_shapes(_edges(inputs))
        returned = self._call(kernel, device, edges)([value and tensor.Tensor(value) for value in inputs])
        return self._results(returned, self._described(device, edges, None), _traced)

    def _run(self, kernel: Kernel, *inputs: Any, scope: Any, **bodies: Any) -> list[Any]:
        runner: Runner = scope.runner
        if kernel.device == "cuda":
            device, stream = runner.device.name, runner.stream
            arguments = [self._upload(*pair, scope) for pair in zip(self._node.inputs, inputs, strict=True)]
        else:
            device, stream, arguments = "cpu", None, [read_only(on_host(value)) for value in inputs]
        edges = _edges(inputs)
        context = KernelContext(self._described(device, edges, self._inferrer(kernel)), runner.device, stream)
        try:
            returned = self._call(kernel, device, edges)(arguments, context, **bodies)
            results = context.outputs if returned is None else returned
            results = self._results(results, context.node, partial(_received, runner))
        finally:
            runner.wait()
        runner.follow(results)
        # As between compiled stages, only floats stay on a GPU: the rest may set sizes.
        return [
            on_host(value) if hasattr(value, "shape") and not type_of(value).is_float else value for value in results
        ]

    def _upload(self, name: str, value: Any, scope: Any) -> Any:
        if not isinstance(value, np.ndarray) or type_of(value).is_handle:
            return value
        device = scope.runner.device
        kept = self._uploaded if scope.is_constant(name) else {}
        if (device.name, name) not in kept:
            kept[device.name, name] = DeviceArray.of(device, np.asarray(plain(value)))
        return kept[device.name, name]


def _inferred(info: NodeInfo, what: str, inferrer: Inferrer, update: Callable[[Edge, Any], Edge]) -> NodeInfo:
    """An inferrer answers None for what it leaves open."""
    with users_code(f"{what} inferrer"):
        answers = list(inferrer(info))
        if any(info.outputs[len(answers) :]):
            raise Error(f"it must return a {what} for each of the {len(info.outputs)} outputs")
        pairs = zip(info.outputs, [*answers, *[None] * len(info.outputs)], strict=False)
        outputs = tuple(edge if edge is None or answer is None else update(edge, answer) for edge, answer in pairs)
    return replace(info, outputs=outputs)


def _checked(value: Any, inferred: Edge, convert: Callable[[Any], Any]) -> Any:
    if value is None:
        raise Error("it was given no value")
    value = convert(value)
    if inferred.dtype is not None and not hasattr(value, "shape"):
        raise Error(f"it must be an array, but is a {type(value).__name__}")
    if inferred.dtype is not None and type_of(value) is not element_type_of(inferred.dtype):
        raise Error(f"it must be {element_type_of(inferred.dtype)}, but is {type_of(value)}")
    if inferred.shape is not None and inferred.shape != (shape := getattr(value, "shape", ())):
        raise Error(f"its shape was inferred to be {list(inferred.shape)}, but is {list(shape)}")
    return value


def _traced(value: Any) -> Tensor:
    return tensor.asarray(value).traced


def _received(runner: Runner, value: Any) -> Any:
    """A kernel's result as the rest of the graph takes it."""
    if isinstance(value, list):
        return Items(_received(runner, item) for item in value)
    if not isinstance(value, np.ndarray | np.generic | dict | DeviceArray):
        if not hasattr(value, "__dlpack__"):
            raise Error(f"it must be an array, but is a {type(value).__name__}")
        value = from_dlpack(value, runner.device)
    if isinstance(value, dict | DeviceArray):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "UTO":
        array = array.astype(object)
        if not all(isinstance(item, str) for item in array.flat):
            raise Error("an array of objects must hold only strings")
    type_of(array)
    # The kernel may use this memory again, so the caller must be given a copy.
    return read_only(plain(array))
