"""Every operator through a model file and through a serialized graph, on the cases and oracles of tests/directml."""

import sys
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from dispatching import call, model, save, tensor, zeros

from directrix import flat
from directrix.directml import desc_from_json
from directrix.directml import serialized as fb
from directrix.directml.descs import OPERATORS
from directrix.directml.fields import fields_of
from directrix.dispatch.schema import model_schema

sys.path.append(str(Path(__file__).parents[1] / "directml"))
from cases import CASES
from harness import Draw, assert_matches, by_field, describe

VALIDATOR = jsonschema.Draft7Validator(model_schema())
every_operator = pytest.mark.parametrize("kind", OPERATORS.values(), ids=lambda kind: kind.name)


@cache
def example(kind):
    make, dtype = next(case[1:] for case in CASES if case[0] is kind)
    draw = Draw(dtype, kind.number)
    with np.errstate(all="ignore"):
        inputs, outputs, attributes = make(kind, draw)
    return describe(kind, inputs, outputs, attributes, draw), inputs, outputs


def spelled_out(desc, field):
    value = getattr(desc, field.name)
    return [desc.fillers[field.name]] * getattr(desc, field.count) if value == () else value


def as_json(desc):
    def item(field, value):
        match field.item_type:
            case "tensor":
                return tensor(*value.sizes, kind=value.data_type.name, Strides=value.strides or [])
            case "operator_desc":
                return {"Type": value.name, "Desc": as_json(value)}
            case "scale_bias":
                return vars(value)
            case "size_2d":
                return {"Width": value.width, "Height": value.height}
        return value.name if field.enumeration else value

    present = ((field, value) for field in fields_of(desc) if (value := spelled_out(desc, field)) is not None)
    return {f.name: [item(f, each) for each in value] if f.is_array else item(f, value) for f, value in present}


@every_operator
def test_in_a_model(dispatch, kind):
    desc, inputs, outputs = example(kind)
    resources, bindings, commands = {}, {}, []
    for role, arrays in (("input", inputs), ("output", outputs)):
        names = [None if array is None else f"{role}{at}" for at, array in enumerate(arrays)]
        bindings |= {field: name for field, name in by_field(kind, role, names).items() if name}
        for name, array, slot in zip(names, arrays, desc.slots(role), strict=False):
            if name and role == "input":
                np.save(name, array[tuple(slice(None if step else 1) for step in slot.desc.steps)])
                resources[name] = {"initialValues": {"sourcePath": f"{name}.npy"}}
            elif name:
                resources[name] = zeros(slot.desc.span, slot.desc.data_type.name)
                commands.append(save(name, f"{name}.npy", dimensions=slot.desc.sizes))
    source = model(resources, {"it": {"type": kind.name, "desc": as_json(desc)}}, call("it", **bindings), *commands)
    VALIDATOR.validate(source)
    assert not dispatch(source).err
    for at, expected in enumerate(outputs):
        if expected is not None:
            assert_matches(np.load(f"output{at}.npy"), expected)


def attributes(desc):
    def stored(field, value):
        record = fb.VALUES["uint" if field.enumeration else field.type]
        match field.type:
            case "operator_desc":
                return fb.ACTIVATION(type=f"DML_OPERATOR_{value.name}", attributes=attributes(value))
            case "operator_desc_array":
                return record(data=[fb.ACTIVATION(type=each.name, attributes=attributes(each)) for each in value])
            case "scale_bias":
                return record(scale=value.Scale, bias=value.Bias)
            case "size_2d":
                return record(**vars(value))
            case "scalar_union":
                data = np.array([value] + [0] * 7, getattr(desc, field.data_type_field).name.lower()).tobytes()
                return record(data=fb.UNION_BYTES(**dict(zip(fb.UNION_BYTES.fields, data, strict=False))))
        return record(data=int(value) if field.type == "bool" else value)

    values = ((field, spelled_out(desc, field)) for field in fields_of(desc) if field.kind == "attribute")
    return [fb.ATTRIBUTE(name=field.name, val=None if x is None else stored(field, x)) for field, x in values]


@every_operator
def test_in_a_serialized_graph(kind):
    desc, tensors, names = example(kind)[0], {}, {}
    for role in ("input", "output"):
        names[role] = [slot.name if slot.desc else "" for slot in desc.slots(role)]
        present = (slot.desc for slot in desc.slots(role) if slot.desc)
        tensors[f"{role}s"] = [
            fb.TENSOR(dataType=x.data_type.name, sizes=x.sizes, strides=x.strides or ()) for x in present
        ]
    operator = fb.OPERATOR(type=f"DML_OPERATOR_{kind.name}", attributes=attributes(desc), **tensors)
    graph = fb.GRAPH(
        nodes=[fb.NODE(desc=operator, name="it", inputNames=names["input"], outputNames=names["output"])],
        graphInputNames=list(filter(None, names["input"])),
        graphOutputNames=list(filter(None, names["output"])),
    )
    (found,) = fb.read_graph(memoryview(flat.write(graph, fb.GRAPH)), None).nodes
    assert as_json(found) == as_json(desc)


@every_operator
def test_a_desc_from_json(kind):
    desc = example(kind)[0]
    first, second = (desc_from_json(name, as_json(desc)) for name in (kind.name, kind.c_name))
    assert as_json(first) == as_json(desc)
    assert len({first, second}) == 1
