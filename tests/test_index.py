"""The index algebra against Python's own integers."""

import itertools
import operator
import random

import pytest

from directrix.ir.expr import substitute
from directrix.ir.index import Axis, Symbol, bounds, flatten, greatest, least, nonnegative, unflatten, within


def formula(choose, depth):
    """A function of (i, j, n), which takes numbers and indices alike."""
    if depth == 0:
        leaf = choose.randrange(4)
        number = choose.randint(-6, 12)
        return lambda *values: (*values, number)[leaf]
    a, b = formula(choose, depth - 1), formula(choose, choose.randrange(depth))
    factor, kind = choose.choice([2, 3, 4, 6, 12]), choose.randrange(9)
    if kind < 4:
        combine = [operator.add, operator.sub, least, greatest][kind]
        return lambda *values: combine(a(*values), b(*values))
    scale = choose.choice([lambda n: factor, lambda n: factor, lambda n: n, lambda n: n * factor, lambda n: n + 1])
    if kind < 6:
        return lambda *values: a(*values) * scale(values[2]) + b(*values)
    divide = choose.choice([operator.floordiv, operator.mod])
    return lambda *values: divide(a(*values), scale(values[2]))


@pytest.mark.seeds(20)
def test_simplification_bounds_and_proofs_are_sound(seed):
    choose = random.Random(seed)
    for _ in range(40):
        n = Symbol("n")
        i, j = Axis(choose.choice([2, 4, 6])), Axis(choose.choice([3, n, 2 * n]))
        function = formula(choose, 4)
        index = function(i, j, n)
        for size in (1, 2, 5):
            for a, b in itertools.product(range(i.extent), range(substitute(j.extent, {n: size}))):
                value = function(a, b, size)
                assert substitute(index, {i: a, j: b, n: size}) == value
                assert bounds(index)[0] <= value <= bounds(index)[1]
                assert value >= 0 or not nonnegative(index)


def test_a_reshape_and_its_inverse_cancel_over_symbolic_sizes():
    batch, length = Symbol("batch"), Symbol("length")
    shape, other = (batch, length, 12, 32), (batch * length, 384)
    axes = tuple(map(Axis, shape))
    there = unflatten(flatten(axes, shape), other)
    assert there == (axes[0] * length + axes[1], axes[2] * 32 + axes[3])
    assert unflatten(flatten(there, other), shape) == axes
    flat = Axis(batch * length * 384)
    assert flatten(unflatten(flat, shape), shape) is flat


def test_an_unpadded_window_is_proven_inside_its_input():
    height = Symbol("height")
    row, tap = Axis(greatest((height - 3) // 2 + 1, 0)), Axis(3)
    assert within(2 * row + tap, height)
    assert not within(2 * row + tap + 1, height)


def test_a_shuffle_of_channels_keeps_their_groups_in_sight():
    member, group = Axis(28), Axis(4)
    position = Axis(112)
    source = flatten(unflatten(position, (28, 4))[::-1], (4, 28))
    assert substitute(source // 28, {position: 4 * member + group}) is group
