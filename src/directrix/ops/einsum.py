"""Einstein summation, as a chain of products of two operands each."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..ir.build import tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import shown
from ..ir.index import Size, typical, volume
from ..ir.loops import contract, reduce
from ..ir.scalar import Scalar
from .elementwise import cast
from .linear import accumulator
from .shapes import broadcast_position, broadcast_shapes, require_one_type

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")

# A letter, or the position from the end of an axis that an ellipsis stands for.
Label = str | int


class _Operand(NamedTuple):
    tensor: Tensor
    labels: Sequence[Label]

    def read(self, where: dict[Label, Size], sizes: dict[Label, Size]) -> Scalar:
        position, shape = (tuple(table[label] for label in self.labels) for table in (where, sizes))
        return self.tensor[broadcast_position(self.tensor.shape, shape, position)]


def _labels(term: str, unnamed: int) -> list[Label]:
    if not (parts := _TERM.fullmatch(term)):
        raise Error(f"{term!r} is not letters with at most one ellipsis")
    return [*parts[1], *range(-unnamed if parts[2] else 0, 0), *parts[3]]


def _parse(equation: str, tensors: Sequence[Tensor]) -> tuple[list[_Operand], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(tensors):
        raise Error(f"the equation {equation!r} has {len(terms)} terms for {len(tensors)} operands")
    operands = []
    for term, tensor in zip(terms, tensors, strict=True):
        operands.append(_Operand(tensor, _labels(term, tensor.rank - len(_labels(term, 0)))))
        if len(operands[-1].labels) != tensor.rank:
            raise Error(f"the term {term!r} does not fit the shape {shown(tensor.shape)}")
    uses = Counter(label for operand in operands for label in operand.labels)
    once = sorted(label for label, count in uses.items() if isinstance(label, str) and count == 1)
    result = _labels(right if arrow else "..." + "".join(once), sum(isinstance(label, int) for label in uses))
    if len(set(result)) < len(result) or not uses.keys() >= set(result):
        raise Error(f"the result {right!r} repeats a letter, or has one that no operand has")
    return operands, result


def _labels_of(operands: Sequence[_Operand]) -> list[Label]:
    return list(dict.fromkeys(label for operand in operands for label in operand.labels))


def _summed(operands: Sequence[_Operand], kept: Sequence[Label], sizes: dict[Label, Size]) -> _Operand:
    """The product of one or two operands, summed over the labels that are not `kept`, and widened."""
    dropped = [label for label in _labels_of(operands) if label not in kept]
    extents, wide = [sizes[label] for label in dropped], accumulator(operands[0].tensor.dtype)
    if len({operand.tensor.dtype for operand in operands}) > 1:
        operands = [_Operand(cast(tensor, wide), labels) for tensor, labels in operands]

    def element(*at: Size) -> Scalar:
        def factors(*inner: Size) -> tuple[Scalar, Scalar]:
            where = dict(zip((*kept, *dropped), (*at, *inner), strict=True))
            values = [operand.read(where, sizes) for operand in operands]
            return values[0], values[-1]

        if len(operands) == 1:
            return reduce("add", extents, lambda *inner: factors(*inner)[0].to(wide))
        return contract(extents, factors, wide)

    return _Operand(tabulate([sizes[label] for label in kept], element), kept)


def einsum(equation: str, *tensors: Tensor) -> Tensor:
    """As NumPy's. The pair with the smallest product goes first."""
    require_one_type(*tensors)
    operands, result = _parse(equation, tensors)
    sizes: dict[Label, Size] = {}
    for tensor, labels in operands:
        for label, size in zip(labels, tensor.shape, strict=True):
            (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))

    def needed(*chosen: int) -> list[Label]:
        others = [operand for at, operand in enumerate(operands) if at not in chosen]
        own, later = _labels_of([operands[at] for at in chosen]), [*result, *_labels_of(others)]
        return [label for label in own if label in later] if others else result

    for at, operand in enumerate(operands):
        if len(operands) == 1 or set(needed(at)) != set(operand.labels):
            operands[at] = _summed([operand], needed(at), sizes)
    while len(operands) > 1:
        pairs = itertools.combinations(range(len(operands)), 2)
        first, second = min(pairs, key=lambda pair: typical(volume(sizes[label] for label in needed(*pair))))
        operands[first] = _summed([operands[first], operands[second]], needed(first, second), sizes)
        del operands[second]
    return cast(operands[0].tensor, tensors[0].dtype)
