"""Runs one DirectML operator on arrays, under any layout, and compares it with what an oracle expects."""

import ctypes
import dataclasses

import numpy as np

import directrix.directml as dml
from directrix.directml import abi
from directrix.directml.fields import fields_of

FLOATS = ["float32", "float16"]
SIGNED, UNSIGNED = ["int8", "int32", "int64"], ["uint8", "uint16", "uint64"]
NUMBERS = FLOATS + SIGNED + UNSIGNED
EVERY_TYPE = ["float32", "float16", "float64", "int8", "uint64"]
CASES = []
UNTOUCHED = 0x5A


def case(*kinds, types=FLOATS):
    """Registers `function(kind, draw) -> (inputs, outputs, attributes)`. Tensors are listed in the desc's order."""

    def register(function):
        CASES.extend((kind, function, dtype) for kind in kinds for dtype in types)
        return function

    return register


class Draw:
    """Seeded arrays of the type under test."""

    def __init__(self, dtype, seed):
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(seed)
        self.data_type = dml.TensorDataType[dtype.upper()]
        self.is_float = self.dtype.kind == "f"

    def __call__(self, *shape, low=None, high=None, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return self.random.uniform(-3 if low is None else low, 3 if high is None else high, shape).astype(dtype)
        low = max(-9 if low is None else low, np.iinfo(dtype).min)
        return self.random.integers(low, 9 if high is None else high, shape, endpoint=True).astype(dtype)

    def full_range(self, *shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)

    def choice(self, options):
        return list(options)[self.random.integers(len(options))]


@dataclasses.dataclass
class Exact:
    """An expected output that has a type of its own. With `slack`, integers may be that far out."""

    array: np.ndarray
    slack: int = 0


def wide(array):
    return None if array is None else array.astype(np.float64) if array.dtype.kind == "f" else array


def laid_out(array, random, is_strided, may_repeat):
    """Memory that holds `array`, the view of it there, and its desc."""
    order, padding = np.arange(array.ndim), np.zeros(array.ndim, int)
    if is_strided:
        order, padding = random.permutation(array.ndim), random.integers(0, 3, array.ndim) * random.integers(0, 2)
    strides, reach = [0] * array.ndim, 1
    for axis in order[::-1]:
        if not (may_repeat and array.strides[axis] == 0):
            strides[axis], reach = reach, reach * int(array.shape[axis] + padding[axis])
    is_packed = not is_strided and all(strides)
    desc = dml.TensorDesc(dml.TensorDataType[array.dtype.name.upper()], array.shape, None if is_packed else strides)
    memory = np.full(desc.total_tensor_size_in_bytes + 64, UNTOUCHED, np.uint8)
    view = np.ndarray(array.shape, array.dtype, memory, 16, [stride * array.itemsize for stride in strides])
    return memory, view, desc


def to_struct(desc):
    """A DML_OPERATOR_DESC, as a C program would fill it in."""

    def array_of(kind, values):
        entries = (kind * len(values))(*values)
        entries.alive = values
        return entries

    def convert(field, value):
        if field.item_type == "tensor":
            sizes, strides = (values and array_of(ctypes.c_uint32, values) for values in (value.sizes, value.strides))
            total = value.total_tensor_size_in_bytes
            return abi.DML_TENSOR_DESC(
                1, abi.DML_BUFFER_TENSOR_DESC(value.data_type, value.flags, len(value.sizes), sizes, strides, total, 0)
            )
        if field.item_type == "scalar_union":
            number = np.array(value, getattr(desc, field.data_type_field).name.lower())
            return abi.DML_SCALAR_UNION.from_buffer_copy(number.tobytes().ljust(8, b"\0"))
        makers = {"operator_desc": to_struct, "scale_bias": lambda pair: abi.DML_SCALE_BIAS(*dataclasses.astuple(pair))}
        makers["size_2d"] = lambda size: abi.DML_SIZE_2D(size.width, size.height)
        return makers.get(field.item_type, lambda same: same)(value)

    struct = getattr(abi, f"DML_{desc.name}_OPERATOR_DESC")()
    for field in fields_of(type(desc)):
        if (value := getattr(desc, field.name)) is not None:
            if field.is_array:
                entries = [
                    convert(field, entry) for entry in value or [desc.fillers[field.name]] * getattr(desc, field.count)
                ]
                kind = {"uint": ctypes.c_uint32, "int": ctypes.c_int32, "float": ctypes.c_float}.get(
                    field.item_type, type(entries[0])
                )
                setattr(struct, field.name, array_of(kind, entries))
            else:
                setattr(struct, field.name, convert(field, value))
    return abi.DML_OPERATOR_DESC(desc.number, struct)


def by_field(kind, role, values):
    fields = [field for field in fields_of(kind) if field.kind == role]
    if fields and fields[-1].is_array:
        values = [*values[: len(fields) - 1], values[len(fields) - 1 :]]
    return {field.name: value for field, value in zip(fields, values, strict=False)}


def assert_matches(found, expected):
    slack, expected = getattr(expected, "slack", 0), getattr(expected, "array", expected)
    assert found.shape == expected.shape
    if found.dtype.kind == "f":
        tolerance = {2: 2e-3, 4: 1e-5, 8: 0}[found.itemsize]
        with np.errstate(over="ignore"):
            expected = expected.astype(found.dtype).astype(np.float64)
        # Operands are near 1, so a sum that cancels is still out by a rounding error of about that size.
        np.testing.assert_allclose(
            found, expected, tolerance, tolerance * max(np.median(np.nan_to_num(abs(expected), posinf=0)), 0.1)
        )
    elif slack:
        assert np.abs(found.astype(int) - expected.astype(int)).max() <= slack
        assert (found != expected).mean() < 0.02
    else:
        np.testing.assert_array_equal(found, expected.astype(found.dtype))


def typed_like(expected, draw):
    return (
        expected.array
        if isinstance(expected, Exact)
        else expected
        if expected is None
        else np.empty(expected.shape, draw.dtype)
    )


def describe(kind, inputs, outputs, attributes, draw):
    arrays = {"input": inputs, "output": [typed_like(expected, draw) for expected in outputs]}
    for role, listed in arrays.items():
        descs = [None if array is None else laid_out(array, draw.random, False, False)[2] for array in listed]
        attributes = attributes | by_field(kind, role, descs)
    return kind(**attributes)


def check(device, kind, inputs, outputs, attributes, draw, is_strided):
    """Packed tensors go through the typed desc. Strided ones go through the C struct, with some inputs owned."""
    random, descs, bindings, owned, results = draw.random, {"input": [], "output": []}, [], [], []
    for array in inputs:
        binding = desc = None
        if array is not None:
            memory, view, desc = laid_out(array, random, is_strided, may_repeat=True)
            view[...] = array
            binding = dml.BufferBinding(device.create_buffer(memory), 16)
            if is_strided and kind.allows_owned and random.random() < 0.3:
                desc = dml.TensorDesc(desc.data_type, dml.TensorFlags.OWNED_BY_DML, desc.sizes, desc.strides)
        descs["input"].append(desc)
        owned.append(binding if desc and desc.is_owned else None)
        bindings.append(None if desc and desc.is_owned else binding)
    for expected in outputs:
        template = typed_like(expected, draw)
        results.append(None if template is None else laid_out(template, random, is_strided, may_repeat=False))
        descs["output"].append(results[-1] and results[-1][2])

    desc = kind(**by_field(kind, "input", descs["input"]), **by_field(kind, "output", descs["output"]), **attributes)
    operator = device.compile_operator(ctypes.pointer(to_struct(desc)) if is_strided else desc)
    operator.initialize(owned)
    buffers = [result and device.create_buffer(result[0]) for result in results]
    operator.dispatch(bindings, [buffer and dml.BufferBinding(buffer, 16) for buffer in buffers])
    for result, buffer, expected in zip(results, buffers, outputs, strict=True):
        if result:
            memory, view, _ = result
            memory[...] = buffer.read(shape=memory.size)
            assert_matches(view, expected)
            view[...] = np.full(view.itemsize, UNTOUCHED, np.uint8).view(view.dtype)[0]
            assert (memory == UNTOUCHED).all(), "bytes outside the output were written"


def derivative(function, x, gradient, step=1e-5):
    """The gradient of sum(function(x) * gradient), by central differences in float64."""
    x, gradient = wide(x).copy(), wide(gradient)
    result = np.zeros_like(x)
    for position in np.ndindex(x.shape):
        sums, original = [], x[position]
        for value in (original + step, original - step):
            x[position] = value
            sums.append((function(x) * gradient).sum())
        x[position], result[position] = original, (sums[0] - sums[1]) / (2 * step)
    return result
