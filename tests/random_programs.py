"""Seeded random graphs of primitives.

Results must match the interpreter exactly. Element-wise arithmetic is exact anyway; sums and products are taken over
small whole numbers, NaN and infinity, for which no order of evaluation rounds.
"""

import random

import numpy as np

from directrix.ir.build import branch, constant, loop, scatter, sort, tabulate
from directrix.ir.dtypes import DType
from directrix.ir.index import volume
from directrix.ir.loops import contract, fold, monoid, reduce, scan
from directrix.ir.scalar import apply, const, from_index, maximum, minimum, select, to_index
from directrix.ir.semantics import OPERATIONS
from directrix.ops import movement, reductions, selection
from directrix.ops.convolution import convolve
from directrix.ops.linear import accumulator
from directrix.ops.shapes import replaced
from directrix.ops.windows import Window

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31, 33, 48, 70]
UNARY = ["neg", "abs", "sqrt", "floor", "ceil", "round"]
BINARY = ["add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr", "lt", "le", "eq", "ne"]


def random_array(generator, shape, dtype):
    if dtype is DType.BOOL:
        return np.asarray(generator.random(shape) < 0.5)
    values = np.asarray(generator.integers(-9, 10, shape)).astype(dtype.numpy)
    if dtype.is_float:
        values = np.asarray(values * generator.choice([1, 0.37], shape)).astype(dtype.numpy)
    extremes = [dtype.lowest, dtype.highest] + [np.nan, -0.0, 3e4, 1e-6] * dtype.is_float
    for value in extremes:
        values[np.asarray(generator.random(shape) < 0.01)] = value
    return values


def small_whole(value):
    """From -4 to 4, or NaN."""
    if value.dtype.is_float:
        return apply("floor", minimum(maximum(value, -4), 4))
    return value.to(DType.INT8) if value.dtype is DType.BOOL else apply("rem", value, 5)


class RandomProgram:
    """Calling it builds the same program each time. Dimensions named in `shapes` may take any size."""

    def __init__(self, seed, dtypes=tuple(DType), has_free_sizes=False):
        self.seed, self.dtypes = seed, list(dtypes)
        choose = random.Random(seed)
        sizes = SIZES + [0] * (choose.random() < 0.3)
        self.shapes = []
        for _ in range(choose.randint(1, 3)):
            shape = [choose.choice(sizes) for _ in range(choose.choice([0, 1, 2, 2, 3, 3, 4]))]
            while np.prod(shape) > 20_000:
                shape.pop()
            if has_free_sizes and shape:
                shape[choose.randrange(len(shape))] = choose.choice("mn")
            self.shapes.append(tuple(shape))
        self.types = [choose.choice(self.dtypes + [DType.FLOAT32] * 6) for _ in self.shapes]

    def arrays(self, **sizes):
        generator = np.random.default_rng(self.seed)
        shapes = ([sizes.get(size, size) for size in shape] for shape in self.shapes)
        return [random_array(generator, shape, dtype) for shape, dtype in zip(shapes, self.types, strict=True)]

    def __call__(self, *inputs):
        self.random, self.pool = random.Random(self.seed + 1), list(inputs)
        steps = [self.mapped] * 4 + [self.viewed, self.reduced, self.contracted, self.normalised] * 2
        steps += [self.reshaped, self.convolved, self.scanned, self.scattered, self.gathered, self.sorted, self.folded]
        steps += [self.looped, self.branched, self.joined, self.extreme]
        for _ in range(self.random.randint(2, 7)):
            x = self.pool[-1] if self.random.random() < 0.7 else self.random.choice(self.pool)
            self.pool.append(self.random.choice(steps)(x))
        if self.random.random() < 0.1:
            found = selection.non_zero(self.pool[-1])
            self.pool.append(
                tabulate(found.shape, lambda *at: found[at] * 3 + self.read(inputs[0], at).to(DType.INT64))
            )
        return [self.pool[-1], *self.random.sample(self.pool, self.random.randint(0, 2))]

    def read(self, x, at):
        """An element of `x` at any affine function of `at`, which may well be outside it."""
        choices = [self.random.choice([*at, 0]) for _ in x.shape]
        steps = [self.random.choice([(1, 0)] * 5 + [(2, 0), (1, -1), (-1, 3), (3, 1)]) for _ in x.shape]
        return x[[position * step + start for position, (step, start) in zip(choices, steps, strict=True)]]

    def operand(self, at, dtype):
        kind = self.random.random()
        if kind < 0.2:
            return const(self.random.choice([0, 1, 2, 3, -1]), dtype)
        if kind < 0.3 and at:
            return from_index(self.random.choice(at)).to(dtype)
        if kind < 0.45:
            shape = [self.random.choice(SIZES) for _ in range(self.random.randint(0, 2))]
            return self.read(self.constant(shape, dtype), at)
        return self.read(self.random.choice(self.pool), at).to(dtype)

    def constant(self, shape, dtype):
        return constant(random_array(np.random.default_rng(self.random.randrange(1000)), shape, dtype))

    def formula(self, value, at):
        for _ in range(self.random.randint(1, 3)):
            kind, dtype = self.random.random(), value.dtype
            names = [name for name in (UNARY if kind < 0.35 else BINARY) if dtype.kind in OPERATIONS[name][0]]
            # The remainder of floats is exact only with a fused multiply-add, which Triton's interpreter lacks.
            names = [name for name in names if not (name == "rem" and dtype.is_float)]
            if kind < 0.15 or not names:
                value = value.to(self.random.choice(self.dtypes))
            elif kind < 0.35:
                value = apply(self.random.choice(names), value)
            elif kind < 0.45:
                value = select(self.operand(at, DType.BOOL), value, self.operand(at, dtype))
            else:
                name = self.random.choice(names)
                value = apply(name, value, self.operand(at, dtype))
                # Which zero the extreme of two zeros is, is not specified.
                value = value + 0 if name in ("min", "max") and dtype.is_float else value
        return value

    def some_axes(self, x):
        return sorted(self.random.sample(range(x.rank), self.random.randint(min(1, x.rank), x.rank)))

    def mapped(self, x):
        return tabulate(x.shape, lambda *at: self.formula(x[at], at))

    def viewed(self, x):
        x = movement.transpose(x, self.random.sample(range(x.rank), x.rank))
        if not x.rank:
            return x
        axis = self.random.randrange(x.rank)
        if self.random.random() < 0.5:
            return movement.slice_axis(x, axis, *self.random.choice([(1, 99, 1), (0, -1, 2), (-1, -99, -1), (0, 9, 3)]))
        before, after = (replaced([0] * x.rank, axis, self.random.randint(0, 3)) for _ in range(2))
        return movement.pad(x, before, after, "constant", const(self.random.randint(0, 1), x.dtype))

    def reshaped(self, x):
        sizes = self.random.sample(x.shape, x.rank)
        cut = self.random.randint(0, x.rank)
        return movement.reshape(x, [volume(sizes[:cut]), *sizes[cut:]])

    def joined(self, x):
        if not x.rank:
            return x
        other = tabulate(x.shape, lambda *at: self.operand(at, x.dtype))
        return movement.concatenate([x, other], self.random.randrange(x.rank))

    def reducer(self, dtype):
        name = self.random.choice(["add", "add", "max", "min"])

        def reducer(extents, row):
            value = reduce(name, extents, lambda *at: small_whole(row(*at)) if name == "add" else row(*at))
            return value + 0 if value.dtype.is_float else value

        return reducer

    def reduced(self, x):
        return reductions.along(x, self.some_axes(x), self.random.random() < 0.5, self.reducer(x.dtype))

    def normalised(self, x):
        axes = self.some_axes(x)
        summary = reductions.along(x, axes, True, self.reducer(x.dtype))
        return tabulate(x.shape, lambda *at: select(x[at] < summary[replaced(at, axes, *[0] * len(axes))], x[at], 1))

    def extreme(self, x):
        return reductions.arg_extreme(
            x, self.some_axes(x), False, self.random.random() < 0.5, self.random.random() < 0.5
        )

    def factor(self, shape, dtype):
        if self.shapes_are_fixed() and self.random.random() < 0.6:
            source = self.constant(shape, dtype)
            return tabulate(shape, lambda *at: small_whole(source[at]))
        return tabulate(shape, lambda *at: small_whole(self.operand(at, dtype)))

    def contracted(self, x):
        if not x.rank:
            return x
        left = tabulate(x.shape, lambda *at: small_whole(x[at]))
        axis, columns, is_batched = self.random.randrange(x.rank), self.random.choice(SIZES), self.random.random() < 0.3
        batch = x.shape[: min(axis, is_batched)]
        right = self.factor((*batch, x.shape[axis], columns), left.dtype)

        def element(*at):
            def factors(k):
                return left[replaced(at, axis, k)], right[(*at[: len(batch)], k, at[axis])]

            value = contract([x.shape[axis]], factors, accumulator(left.dtype))
            return value + 0 if value.dtype.is_float else value

        return tabulate(replaced(x.shape, axis, columns), element)

    def convolved(self, x):
        if x.rank < 2:
            return x
        image = movement.unsqueeze(tabulate(x.shape, lambda *at: small_whole(x[at])), [0] if x.rank < 4 else [])
        rank, is_depthwise = image.rank - 2, self.random.random() < 0.3
        window = Window(
            *(
                [self.random.randint(*limits) for _ in range(rank)]
                for limits in [(1, 3), (1, 2), (1, 2), (2, 3), (3, 4)]
            )
        )
        channels = image.shape[1]
        groups = channels if is_depthwise and self.shapes_are_fixed() and channels else 1
        filters = groups * self.random.choice([1, 2] if groups > 1 else [1, 5, 16, 24])
        weights = self.factor((filters, channels // groups, *window.sizes), image.dtype)
        result = convolve(image, weights, None, window, groups, accumulator(image.dtype))
        return tabulate(result.shape, lambda *at: result[at] + 0)

    def shapes_are_fixed(self):
        return all(isinstance(size, int) for shape in self.shapes for size in shape)

    def scanned(self, x):
        if not x.rank:
            return x
        axis, name = self.random.randrange(x.rank), self.random.choice(["add", "max"])

        def element(*at):
            value = small_whole(x[at].widened())
            return scan(at[axis], [value], monoid(name, value.dtype))[0] + 0

        return tabulate(x.shape, element)

    def position(self, at):
        return to_index(self.operand(at, DType.INT64)) if self.random.random() < 0.6 else self.random.choice([*at, 0])

    def gathered(self, x):
        return tabulate(x.shape, lambda *at: x[[self.position(at) for _ in at]])

    def scattered(self, x):
        extents = [self.random.choice(SIZES) for _ in range(self.random.randint(0, 2))]
        return scatter(
            x,
            extents,
            lambda *at: ([self.position(at) for _ in x.shape], self.operand(at, x.dtype)),
            when=lambda *at: self.operand(at, DType.BOOL),
            combine=self.random.choice([None, "or" if x.dtype is DType.BOOL else "add"]),
        )

    def sorted(self, x):
        return sort(x, self.random.random() < 0.5, self.random.choice([None, 1, 5])) if x.rank else x

    def folded(self, x):
        def element(*at):
            def step(turn, count, value):
                return count + 2, self.formula(value, (*at, turn)).to(x.dtype)

            start = [self.operand(at, DType.INT8).to(DType.INT32), x[at]]
            return fold(self.random.randint(0, 5), start, step, lambda count, _: count < 4)[1]

        return tabulate(x.shape, element)

    def like(self, x, y):
        return tabulate(x.shape, lambda *at: self.formula(y[at], at).to(x.dtype))

    def looped(self, x):
        def step(turn, proceed, a, b):
            shifted = tabulate(a.shape, lambda *at: self.read(a, (*at, turn)))
            results = self.random.choice(
                [(b, a), (self.like(a, shifted), a), (self.scattered(a), self.like(b, a)), (x, b)]
            )
            return tabulate((), lambda: proceed[()] & (from_index(turn) < 2)), *results

        start = [constant(self.random.random() < 0.9), x, self.random.choice([x, self.like(x, x)])]
        return loop(self.random.randint(0, 4), start, step, self.random.random() < 0.5)[self.random.randint(1, 2)]

    def branched(self, x):
        condition = tabulate((), lambda: self.operand((), DType.BOOL))
        return branch(condition, lambda: [self.like(x, x)], lambda: [self.random.choice([x, self.scattered(x)])])[0]
