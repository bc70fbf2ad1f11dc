"""For each reader, a function that damages one valid model at random, and then loads and runs it."""

import copy
import ctypes
import json
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import directrix
import directrix.directml as dml
from directrix.cli.dispatch import dispatch
from directrix.directml.descs import OPERATORS

sys.path += (str(Path(__file__).parent / folder) for folder in ("directml", "dispatch", "mps"))
from dispatching import call, model, show, zeros
from exported import calls
from harness import by_field, to_struct
from test_damage import SMALL_FILES, mutant
from test_every_operator import as_json, example

INTEGERS = (0, 1, 2, 3, 4, 5, 7, -1, -2, -5, 100, 1 << 31, 1 << 40, (1 << 63) - 1, -(1 << 63))
FLOATS = (0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, np.inf, np.nan)
TYPES = ("float32", "float16", "float64", "int64", "int32", "uint8", "int8", "bool")


@cache
def node_tests():
    from test_onnx_nodes import CASES, as_value

    by_kind = {}
    for case in CASES:
        inputs = as_value(list(case.data_sets[0][0]))
        if len(case.model.graph.node) < 30 and sum(getattr(x, "size", 0) for x in inputs) < 20_000:
            feeds = dict(zip((value.name for value in case.model.graph.input), inputs, strict=True))
            kind = "expanded" if "expanded" in case.name else case.model.graph.node[-1].op_type
            by_kind.setdefault(kind, []).append((case.model, feeds))
    return list(by_kind.values())


def _resized(items, choose):
    return choose.choice([items[1:], items[:-1], [*items, *items[-1:]], [*items, *items], items[::-1], []])


def _changed_attribute(node, choose):
    schema = onnx.defs.has(node.op_type, node.domain) and onnx.defs.get_schema(node.op_type, domain=node.domain)
    if schema and schema.attributes and choose.random() < 0.3:
        name, formal = choose.choice(sorted(schema.attributes.items()))
        if name not in (each.name for each in node.attribute):
            node.attribute.add(name=name, type=formal.type.value)
    if not node.attribute:
        return
    attribute = choose.choice(node.attribute)
    if choose.random() < 0.1:
        attribute.type = choose.choice([attribute.INT, attribute.FLOAT, attribute.STRING, attribute.INTS])
    attribute.i, attribute.f = choose.choice(INTEGERS), choose.choice(FLOATS)
    attribute.s = choose.choice([attribute.s, b"", b"\xff", attribute.s[1:], attribute.s + b",i"])
    for items, values in ((attribute.ints, INTEGERS), (attribute.floats, FLOATS), (attribute.strings, [b""])):
        if items and choose.random() < 0.6:
            items[choose.randrange(len(items))] = choose.choice(values)
        else:
            items[:] = _resized(list(items), choose)
    if attribute.g.node:
        _changed_node(attribute.g, choose)


def _changed_node(graph, choose):
    node = choose.choice(graph.node)
    names = choose.choice([node.input, node.input, node.output])
    if choose.random() < 0.6:
        _changed_attribute(node, choose)
    elif names and choose.random() < 0.6:
        names[choose.randrange(len(names))] = choose.choice(["", *node.input])
    else:
        names[:] = _resized(list(names), choose)


def _changed_array(array, choose):
    shape = list(array.shape)
    match choose.randrange(5):
        case 0 | 1:
            shape = choose.choice([shape[1:], shape[:-1], [1, *shape], [*shape, 2], [], [array.size]])
        case 2 if shape:
            at = choose.randrange(len(shape))
            shape[at] = choose.choice([0, 1, shape[at] + 1, max(shape[at] - 1, 0)])
        case 3 if array.dtype.kind in "biuf":
            return array.astype(choose.choice(TYPES))
        case _ if array.size and array.dtype.kind in "iuf":
            array, value = array.copy(), choose.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
            array.flat[choose.randrange(array.size)] = np.array(value).astype(array.dtype)
    return np.resize(array, shape) if array.size or array.dtype != object else array


def onnx_node(choose):
    """Changes attributes, edges, and the rank, size, type and values of inputs, some of which become constants."""
    original, given = choose.choice(choose.choice(node_tests()))
    proto, feeds = copy.deepcopy(original), dict(given)
    tensors = [value for value in proto.graph.input if value.type.HasField("tensor_type")]
    for _ in range(choose.choice([1, 1, 2])):
        if tensors and choose.random() < 0.6:
            name = choose.choice(tensors).name
            feeds[name] = _changed_array(feeds[name], choose)
        else:
            _changed_node(proto.graph, choose)
    if choose.random() < 0.05:
        proto.opset_import[0].version = choose.randrange(1, 25)
    for value in tensors:
        array = feeds[value.name]
        code = helper.np_dtype_to_tensor_dtype(np.dtype(object) if array.dtype.kind == "U" else array.dtype)
        value.type.CopyFrom(helper.make_tensor_type_proto(code, None))
        if choose.random() < 0.25:
            proto.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
    directrix.load(proto, threads=1).run(feeds)


def onnx_bytes(choose):
    proto, feeds = choose.choice(choose.choice(node_tests()))
    data = bytearray(proto.SerializeToString())
    for _ in range(choose.choice([1, 1, 2, 4])):
        at = choose.randrange(len(data))
        data[at] = choose.choice([data[at] ^ 1 << choose.randrange(8), choose.randrange(32), 0xFF])
    directrix.load(data, threads=1).run(feeds)


def executorch(choose):
    path = choose.choice(SMALL_FILES)
    directrix.load(mutant(path.read_bytes(), choose), threads=1).run(calls(path)[0][0])


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _operator_script(kind):
    desc, resources, bindings = example(kind)[0], {}, {}
    for role in ("input", "output"):
        slots = {f"{role}{at}": slot.desc for at, slot in enumerate(desc.slots(role))}
        bindings |= {key: x for key, x in by_field(kind, role, [x and name for name, x in slots.items()]).items() if x}
        resources |= {name: zeros(x.span, x.data_type.name) for name, x in slots.items() if x}
    operators = {"it": {"type": kind.name, "desc": as_json(desc)}}
    return json.loads(json.dumps(model(resources, operators, call("it", **bindings), show(list(resources)[-1]))))


def dispatch_json(choose):
    """Writes model.json into the current folder."""
    script = _operator_script(choose.choice(list(OPERATORS.values())))
    for _ in range(choose.choice([1, 1, 2])):
        places = list(_places(script))
        holder, key = choose.choice(places)
        old, (other, name) = holder[key], choose.choice(places)
        if choose.random() < 0.1:
            del holder[key]
        elif isinstance(old, int | float) and choose.random() < 0.8:
            holder[key] = choose.choice([*INTEGERS, *FLOATS, old + 1, old - 1])
        elif isinstance(old, list) and choose.random() < 0.8:
            holder[key] = _resized(old, choose)
        else:
            holder[key] = choose.choice(
                [None, True, "", "\0", "\ud800", [], {}, [[]], 1, *[copy.deepcopy(other[name])] * 5]
            )
    Path("model.json").write_text(json.dumps(script))
    dispatch(["--threads", "1", "-v", "0", "model.json"])


def _numbers(struct):
    """Where a C program could put a wrong number. A count may only shrink, as no callee can check an array's length."""
    if isinstance(struct, ctypes.Array):
        for at, item in enumerate(getattr(struct, "alive", ())):
            if isinstance(item, ctypes.Structure):
                yield from (*_numbers(struct[at]), *_numbers(vars(item)["_Desc"]))
            else:
                yield struct, at, struct._type_
    elif isinstance(struct, ctypes.Structure):
        for name, kind in struct._fields_:
            if issubclass(kind, ctypes._SimpleCData) and (name != "Type" or "TENSOR" in type(struct).__name__):
                yield struct, name, kind
            yield from _numbers(vars(struct).get(f"_{name}"))


def c_desc(choose):
    struct = to_struct(example(choose.choice(list(OPERATORS.values())))[0])
    places = list(_numbers(struct))
    for _ in range(choose.choice([1, 1, 2])):
        holder, key, kind = choose.choice(places)
        value = choose.choice(FLOATS if kind is ctypes.c_float else INTEGERS)
        if isinstance(key, int):
            holder[key] = value
        elif key.endswith("Count"):
            setattr(holder, key, choose.choice([max(getattr(holder, key) - 1, 0), 0, 1 << 31]))
        else:
            setattr(holder, key, None if kind is ctypes.c_void_p else value)
    device, desc = dml.Device(threads=1), dml.abi.desc_from_pointer(struct)
    operator = device.compile_operator(desc)

    def buffer(desc):
        return device.create_buffer(
            np.frombuffer(choose.randbytes(min(desc.total_tensor_size_in_bytes, 1 << 20)), "u1")
        )

    inputs, outputs = ([slot.desc for slot in desc.slots(role)] for role in ("input", "output"))
    operator.initialize([buffer(x) if x and x.is_owned else None for x in inputs])
    operator.dispatch([buffer(x) if x and not x.is_owned else None for x in inputs], [x and buffer(x) for x in outputs])


READERS = (onnx_node, onnx_bytes, executorch, dispatch_json, c_desc)
