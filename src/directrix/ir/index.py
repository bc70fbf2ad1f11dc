"""Integer algebra for sizes and positions.

A `Size` is a Python int or an `Index`: a polynomial, in normal form, over atoms such as symbols, loop axes and
quotients. Division rounds down and assumes a positive divisor. Simplification knows the range of every axis, which is
what lets a reshape and its inverse cancel.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeAlias

from .expr import Expr, Replace, substitute

LARGEST_SIZE = 1 << 48
# Heuristics take most symbolic sizes to be this, as an example says little about the values to come.
TYPICAL_SIZE = 64
# A size of more parts than this is too long to compute with, and is made a run-time argument instead.
LONGEST_SIZE = 150
_SAMPLES, _SAMPLE_SIZE = 3, 100_003
_MOST_CHOICES = 20  # Each one may double the work of a proof.

Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "Mapping[Monomial, int]"


class Index(Expr):
    @property
    def terms(self) -> Terms:
        raise NotImplementedError

    def _bounds(self) -> tuple[int, int]:
        raise NotImplementedError

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return self._bounds()

    @cached_property
    def length(self) -> int:
        """The parts that it takes to write out. Repeated ones count each time, so it can double at every step."""
        return 1 + sum(child.length for child in self.children if isinstance(child, Index))

    @cached_property
    def choices(self) -> int:
        """The minima and maxima among those parts."""
        own = isinstance(self, Least | Greatest)
        return own + sum(child.choices for child in self.children if isinstance(child, Index))

    @cached_property
    def typical(self) -> int:
        return substitute(self, {variable: getattr(variable, "likely", TYPICAL_SIZE) for variable in self.free})

    @cached_property
    def samples(self) -> tuple[int, ...]:
        """Values that it can take: with large symbols, and each axis at one end of its range or the other."""
        return self._samples()

    def _samples(self) -> tuple[int, ...]:
        return (0,) * _SAMPLES

    @cached_property
    def is_nonnegative(self) -> bool:
        return _prove(self)

    def __add__(self, other: Size) -> Size:
        return total((self, other))

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else from_terms(_product(self.terms, terms(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return from_terms(_add_to(dict(self.terms), terms(other), -1))

    def __rsub__(self, other: Size) -> Size:
        return from_terms(_add_to(dict(terms(other)), self.terms, -1))

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)[0]

    def __mod__(self, other: Size) -> Size:
        return _divide(self, other)[1]

    def __rmod__(self, other: Size) -> Size:
        return _divide(other, self)[1]

    def __bool__(self) -> bool:
        raise TypeError("a symbolic size has no truth value; decide with ir.guards")

    def __repr__(self) -> str:
        return format_index(self, lambda atom: getattr(atom, "name", "?"))


Size: TypeAlias = int | Index
Shape: TypeAlias = tuple[Size, ...]


class Atom(Index):
    @property
    def terms(self) -> Terms:
        return {(self,): 1}


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(Atom):
    """A non-negative size known at run time. With an `example`, decisions about it are recorded in `guards`."""

    is_variable = True
    name: str
    example: int | None = None
    guards: Any = None
    limit: Size = LARGEST_SIZE
    likely: int = TYPICAL_SIZE

    def _bounds(self) -> tuple[int, int]:
        return 0, bounds(self.limit)[1]

    def _samples(self) -> tuple[int, ...]:
        return tuple(min(limit, _SAMPLE_SIZE + 61 * at) for at, limit in enumerate(_samples(self.limit)))


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Atom):
    """A loop variable that ranges over `0 <= axis < extent`."""

    is_variable = True
    extent: Size

    def _bounds(self) -> tuple[int, int]:
        return 0, max(bounds(self.extent)[1] - 1, 0)

    def _samples(self) -> tuple[int, ...]:
        return tuple(max(extent - 1, 0) * (at > 0) for at, extent in enumerate(_samples(self.extent)))


@dataclass(frozen=True, eq=False, repr=False)
class Binary(Atom):
    left: Size
    right: Size

    def parts(self) -> Iterable[Any]:
        return self.left, self.right

    def _samples(self) -> tuple[int, ...]:
        pairs = zip(_samples(self.left), _samples(self.right), strict=True)
        return tuple(self.rebuild({self.left: a, self.right: b}.__getitem__) for a, b in pairs)


class Quotient(Binary):
    def rebuild(self, new: Replace) -> Size:
        return _divide(new(self.left), new(self.right))[0]

    def _bounds(self) -> tuple[int, int]:
        corners = [a // max(b, 1) for a in bounds(self.left) for b in bounds(self.right)]
        return min(corners), max(corners)


class Remainder(Binary):
    def rebuild(self, new: Replace) -> Size:
        return _divide(new(self.left), new(self.right))[1]

    def _bounds(self) -> tuple[int, int]:
        return 0, max(bounds(self.right)[1] - 1, 0)


class Least(Binary):
    def rebuild(self, new: Replace) -> Size:
        return least(new(self.left), new(self.right))

    def _bounds(self) -> tuple[int, int]:
        low, high = map(min, bounds(self.left), bounds(self.right))
        return low, high


class Greatest(Binary):
    def rebuild(self, new: Replace) -> Size:
        return greatest(new(self.left), new(self.right))

    def _bounds(self) -> tuple[int, int]:
        low, high = map(max, bounds(self.left), bounds(self.right))
        return low, high


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial(Index):
    items: tuple[tuple[Monomial, int], ...]

    @cached_property
    def terms(self) -> Terms:
        return dict(self.items)

    def parts(self) -> Iterable[Any]:
        return dict.fromkeys(atom for monomial, _ in self.items for atom in monomial)

    def rebuild(self, new: Replace) -> Size:
        result: dict[Monomial, int] = {}
        for monomial, factor in self.items:
            _add_to(result, reduce(_product, [terms(new(atom)) for atom in monomial] or [{(): 1}]), factor)
        return _recombine(from_terms(result))

    def _samples(self) -> tuple[int, ...]:
        return tuple(
            sum(factor * math.prod([atom.samples[at] for atom in monomial]) for monomial, factor in self.items)
            for at in range(_SAMPLES)
        )

    def _bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, factor in self.items:
            corners = [factor]
            for atom in monomial:
                corners = [a * b for a in (min(corners), max(corners)) for b in atom.bounds]
            low, high = low + min(corners), high + max(corners)
        return low, high


def _serial(atom: Atom) -> int:
    return atom.serial


def _rank(term: tuple[Monomial, int]) -> tuple[int, ...]:
    """Orders terms by degree, and then by their newest atoms. It also identifies them."""
    monomial, factor = term
    if len(monomial) == 1:
        return 1, monomial[0].serial, factor
    return len(monomial), *[atom.serial for atom in reversed(monomial)], factor


def _add_to(result: dict[Monomial, int], addend: Terms, scale: int = 1) -> dict[Monomial, int]:
    for monomial, factor in addend.items():
        result[monomial] = result.get(monomial, 0) + factor * scale
    return result


def _product(first: Terms, second: Terms) -> Terms:
    result: dict[Monomial, int] = {}
    for left, a in first.items():
        for right, b in second.items():
            monomial = tuple(sorted(left + right, key=_serial)) if left and right else left or right
            result[monomial] = result.get(monomial, 0) + a * b
    return result


def terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Index) else {(): size} if size else {}


def from_terms(parts: Terms) -> Size:
    items = [item for item in parts.items() if item[1]]
    if not items:
        return 0
    if len(items) == 1:
        monomial, factor = items[0]
        if not monomial:
            return factor
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    ranks, ordered = zip(*sorted(zip(map(_rank, items), items, strict=True)), strict=True)
    return Polynomial.interned(ranks, (ordered,))


def total(sizes: Iterable[Size]) -> Size:
    result: dict[Monomial, int] = {}
    for size in sizes:
        _add_to(result, terms(size))
    return from_terms(result)


def volume(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def points(axes: Iterable[Axis]) -> Size:
    return volume(axis.extent for axis in axes)


def bounds(size: Size) -> tuple[int, int]:
    return size.bounds if isinstance(size, Index) else (size, size)


def _samples(size: Size) -> tuple[int, ...]:
    return size.samples if isinstance(size, Index) else (size,) * _SAMPLES


def nonnegative(size: Size) -> bool:
    """Whether `size >= 0` is proven for every value of its variables."""
    return size.is_nonnegative if isinstance(size, Index) else size >= 0


def within(position: Size, extent: Size) -> bool:
    return nonnegative(position) and nonnegative(extent - 1 - position)


def least(a: Size, b: Size) -> Size:
    return a if nonnegative(b - a) else b if nonnegative(a - b) else Least(a, b)


def greatest(a: Size, b: Size) -> Size:
    return a if nonnegative(a - b) else b if nonnegative(b - a) else Greatest(a, b)


def clamp(size: Size, low: Size, high: Size) -> Size:
    return least(greatest(size, low), high)


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def typical(size: Size) -> int:
    """A stand-in value for heuristics. Nothing that affects results may depend on it."""
    return size if isinstance(size, int) else size.typical


def slope(size: Size, atom: Atom) -> Size | None:
    """The change in `size` per unit of `atom`, or None where that is not linear."""
    result: dict[Monomial, int] = {}
    for monomial, factor in terms(size).items():
        others = tuple([other for other in monomial if other is not atom])
        if len(monomial) - len(others) > 1 or any(atom in other.free for other in others):
            return None
        if len(others) < len(monomial):
            result[others] = factor
    return from_terms(result)


def dense_strides(shape: Sequence[Any], order: Sequence[int] | None = None) -> tuple[Any, ...]:
    """With the dimensions laid out as `order` lists them, outermost first. The default is row-major."""
    strides, stride = [0] * len(shape), 1
    for dimension in reversed(range(len(shape)) if order is None else order):
        strides[dimension], stride = stride, stride * shape[dimension]
    return tuple(strides)


def dot(positions: Sequence[Size], strides: Sequence[Size]) -> Size:
    result: dict[Monomial, int] = {}
    for position, stride in zip(positions, strides, strict=True):
        _add_to(result, _product(terms(position), terms(stride)))
    return _recombine(from_terms(result))


def flatten(positions: Sequence[Size], shape: Sequence[Size]) -> Size:
    return dot(positions, dense_strides(shape))


def unflatten(position: Size, shape: Sequence[Size]) -> Shape:
    """The row-major coordinates of `position`. Any excess stays in the first one."""
    positions = []
    for extent in reversed(shape[1:]):
        position, rest = _divide(position, extent)
        positions.append(rest)
    return (position, *reversed(positions))[: len(shape)]


def _long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    lead, lead_factor = max(terms(divisor).items(), key=_rank)
    quotient: Size = 0
    while True:
        for monomial, factor in terms(dividend).items():
            rest = list(monomial)
            if factor % lead_factor == 0 and all(monomial.count(atom) >= lead.count(atom) for atom in lead):
                for atom in lead:
                    rest.remove(atom)
                step = from_terms({tuple(rest): factor // lead_factor})
                quotient, dividend = quotient + step, dividend - step * divisor
                break
        else:
            return quotient, dividend


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    if divisor == 0:
        return None
    quotient, rest = _long_division(dividend, divisor)
    return quotient if rest == 0 else None


def _divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    if isinstance(divisor, int):
        # Only loops over nothing divide by zero.
        if divisor <= 1:
            return dividend, 0
        if isinstance(dividend, int):
            return divmod(dividend, divisor)
    whole, rest = _long_division(dividend, divisor)
    if rest == 0 or within(rest, divisor):
        return whole, rest
    if isinstance(divisor, int):
        low, high = bounds(rest)
        if low // divisor == high // divisor:
            return whole + low // divisor, rest - low // divisor * divisor
        # Factors that exceed multiples of the divisor by little, as after a shuffle of channels.
        excess = from_terms({monomial: factor % divisor for monomial, factor in terms(rest).items()})
        if within(excess, divisor):
            return whole + _long_division(rest - excess, divisor)[0], excess
        if carry := terms(rest).get((), 0) // divisor:
            whole, rest = whole + carry, rest - carry * divisor
    # (g*a + b) / (g*d), with b < g, is a / d.
    for monomial, factor in terms(rest).items():
        sizes = tuple(atom for atom in monomial if atom in getattr(divisor, "children", ()) or atom is divisor)
        common = from_terms({sizes: math.gcd(factor, *terms(divisor).values())})
        if common != 1 and (reduced := exact_quotient(divisor, common)) is not None:
            coarse, fine = _long_division(rest, common)
            if within(fine, common):
                quotient, remainder = _divide(coarse, reduced)
                return whole + quotient, remainder * common + fine
    if isinstance(rest, Quotient):
        return whole + rest.left // (rest.right * divisor), Remainder(rest, divisor)
    if isinstance(rest, Remainder) and (ratio := exact_quotient(rest.right, divisor)) is not None:
        return whole + rest.left // divisor % ratio, rest.left % divisor
    return whole + Quotient(rest, divisor), Remainder(rest, divisor)


def _recombine(size: Size) -> Size:
    """Turns `x // d * d + x % d` back into `x`."""
    if not isinstance(size, Polynomial):
        return size
    for atom in size.children:
        if isinstance(atom, Remainder) and (factor := slope(size, atom)) is not None:
            merged = size + factor * (atom.left - atom.left // atom.right * atom.right - atom)
            if _divisions(merged) < _divisions(size):
                return _recombine(merged)
    return size


def _divisions(size: Size) -> int:
    return len({atom for monomial in terms(size) for atom in monomial if isinstance(atom, Quotient | Remainder)})


def _prove(size: Index) -> bool:
    """Shows `size >= 0` by replacing one atom at a time with its worst case."""
    low, high = size.bounds
    if low >= 0 or high < 0 or size.choices > _MOST_CHOICES:
        return low >= 0
    if all(len(term) < 2 and all(type(getattr(atom, "extent", None)) is int for atom in term) for term in size.terms):
        return False  # The bounds of a sum of such axes are exact.
    if min(size.samples) < 0:
        return False  # Most claims are false, and a counterexample is far quicker than a failed proof.
    atom = max(
        (atom for monomial in size.terms for atom in monomial),
        key=lambda atom: (any(isinstance(variable, Axis) for variable in atom.free), atom.serial),
    )
    factor = slope(size, atom)
    if factor is None or not ((rising := nonnegative(factor)) or nonnegative(-factor)):
        return False
    rest = size - factor * atom

    def holds_at(value: Size) -> bool:
        return nonnegative(rest + factor * value)

    match atom:
        case Axis(Greatest(extent, 0)) | Axis(extent) | Remainder(_, extent):
            return holds_at(0 if rising else extent - 1)
        case Symbol(limit=limit):
            return holds_at(0 if rising else limit)
        case Least(a, b) | Greatest(a, b):
            return (all if rising == isinstance(atom, Least) else any)(map(holds_at, (a, b)))
        case Quotient(a, b) if nonnegative(rest * b + factor * (a - b + 1 if rising else a) + b - 1):
            return True
    return holds_at(atom.bounds[0 if rising else 1])


def format_index(size: Size, name: Replace) -> str:
    """`size` as a Python expression. `name` spells the atoms that are not arithmetic."""

    def factor_text(atom: Any) -> str:
        if not isinstance(atom, Binary):
            return name(atom)
        if isinstance(atom, Least | Greatest):
            function = "min" if isinstance(atom, Least) else "max"
            return f"{function}({format_index(atom.left, name)}, {format_index(atom.right, name)})"
        left, right = (
            f"({format_index(part, name)})" if isinstance(part, Polynomial) else format_index(part, name)
            for part in atom.parts()
        )
        divisor = right if isinstance(atom.right, int) else f"max({right}, 1)"
        return f"({left} {'//' if isinstance(atom, Quotient) else '%'} {divisor})"

    texts = [
        "*".join([str(factor)] * (factor != 1 or not monomial) + [factor_text(atom) for atom in monomial])
        for monomial, factor in sorted(terms(size).items(), key=lambda term: not term[0])
    ]
    return " + ".join(texts).replace("+ -1*", "- ").replace("+ -", "- ") or "0"
