"""Checks the invariants of a program, so that a faulty pass is caught where it ran."""

from __future__ import annotations

from typing import Any

from .dtypes import DType
from .errors import CompilerFault, Error
from .expr import free, walk
from .graph import Block, Branch, Check, Constant, Loop, Map, Measure, Node, Scatter, Tensor
from .index import Symbol
from .loops import Fold, Looping, Reduce, Scan


def _expect(holds: bool, node: Node | Block, problem: str) -> None:
    if not holds:
        raise CompilerFault(f"{type(node).__name__} {list(getattr(node, 'origin', ()))}: {problem}")


def _types(tensors: Any) -> list[Any]:
    return [(tensor.dtype, tensor.shape) for tensor in tensors]


def _verify_loops(node: Node) -> None:
    scanned = {expr.axis for expr in walk(node.expressions()) if isinstance(expr, Scan)}
    _expect(len(scanned) <= 1, node, "scans along several axes")
    for expr in walk(node.expressions()):
        if isinstance(expr, Reduce | Scan):
            wanted = [value.dtype for value in expr.combiner.results]
            _expect(expr.dtypes == wanted, node, "values and combiner differ in type")
        if isinstance(expr, Fold):
            _expect(expr.dtypes == [value.dtype for value in expr.following], node, "a fold changes its types")
        if isinstance(expr, Scan):
            _expect(isinstance(node, Map) and expr.axis in node.axes, node, "a scan must run along an axis of a map")
        if isinstance(expr, Looping):
            _expect(not any(isinstance(part, Scan) for part in walk(expr.children)), node, "a scan inside a loop")


def _verify_types(node: Node) -> None:
    match node:
        case Constant():
            _expect(_types(node.outputs) == [(DType.of(node.value.dtype), node.value.shape)], node, "wrong contents")
        case Map():
            shape = tuple(axis.extent for axis in node.axes)
            _expect(_types(node.outputs) == [(node.value.dtype, shape)], node, "the output does not match the body")
        case Scatter():
            _expect(_types(node.outputs) == _types([node.base]), node, "the output does not match the base")
            _expect((node.value.dtype, len(node.index)) == (node.base.dtype, node.base.rank), node, "wrong update")
        case Check():
            _expect(node.value.dtype is DType.BOOL, node, "the condition is not bool")
        case Loop():
            for tensors in (node.initial, node.body.parameters, node.body.results):
                _expect(_types(tensors) == _types(node.outputs), node, "carried tensors change type")
            _expect(not node.conditional or _types(node.initial[:1]) == [(DType.BOOL, ())], node, "wrong condition")
        case Branch():
            _expect(_types([node.condition]) == [(DType.BOOL, ())], node, "the condition is not one bool")
            for arm in node.blocks():
                _expect(_types(arm.results) == _types(node.outputs), node, "an arm's results differ in type")


def verify(block: Block, enclosing: set[Any] | None = None) -> None:
    """`enclosing` holds the tensors, measured sizes and loop counters that are in scope. It is left as it was."""
    defined: set[Any] = set() if enclosing is None else enclosing
    own = set(block.parameters) - defined
    defined |= own
    for node in block.nodes:
        _expect(defined.issuperset(node.inputs), node, "reads a tensor before its definition")
        _expect(defined.isdisjoint(node.outputs), node, "defines a tensor twice")
        if isinstance(node, Measure) and enclosing is not None:
            raise Error(f"{' '.join(node.origin[:1])}: sizes that depend on data are not supported inside control flow")
        counters = {node.counter} if isinstance(node, Loop) else set()
        defined |= counters
        for inner in node.blocks():
            verify(inner, defined)
        defined -= counters
        for variable in node.symbols():
            is_given = isinstance(variable, Symbol) and variable.example is not None
            _expect(is_given or variable in defined, node, "uses a variable outside its scope")
        sizes = free(*(size for tensor in node.outputs for size in tensor.shape))
        _expect(all(isinstance(size, Symbol) for size in sizes), node, "a shape depends on a loop counter")
        _verify_types(node)
        _verify_loops(node)
        defined.update([node.symbol] if isinstance(node, Measure) else node.outputs)
        own.update(node.outputs)
    _expect(all(isinstance(r, Tensor) and r in defined for r in block.results), block, "returns an undefined tensor")
    for result, parameter in block.updates.items():
        alike = _types([block.results[result]]) == _types([block.parameters[parameter]])
        _expect(alike, block, "a result differs in type from the parameter it updates")
    defined -= own
