"""Damaged, outdated and foreign files."""

import contextlib
import random
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from exported import CASES, HERE, calls

import directrix
from directrix import flat
from directrix.ir.verify import verify
from directrix.mps import GraphWriter
from directrix.mps.graphs import GraphModel
from directrix.mps.program_schema import PROGRAM
from directrix.mps.programs import ProgramModel
from directrix.mps.schema import GRAPH
from directrix.runtime.tracing import Trace

FILES = [HERE / "cases" / name for name in CASES] + sorted((HERE / "exports").glob("*.pte"))
SMALL_FILES = [path for path in FILES if path.stat().st_size < 8000]
EXTREMES = (
    0,
    1,
    2,
    3,
    255,
    1 << 16,
    1 << 30,
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) - 1,
    (1 << 32) - 2,
    0x7F800000,
    0x7FC00000,
)


def mutant(data, choose):
    """Most of a file is offsets, so small numbers, which are ids, sizes and settings, get extra attention."""
    damaged, words = bytearray(data), np.frombuffer(data, np.uint32, len(data) // 4)
    if choose.random() < 0.05:
        return damaged[: choose.randrange(len(data))]
    for _ in range(choose.choice([1, 1, 1, 2, 5])):
        at = choose.choice([range(len(words)), np.flatnonzero((words > 0) & (words < 64))][choose.random() < 0.6])
        flipped, nearby = int(words[at]) ^ 1 << choose.randrange(32), int(words[at]) + choose.choice([-1, 1])
        struct.pack_into("<I", damaged, 4 * at, choose.choice([flipped, nearby, choose.choice(EXTREMES)]) % (1 << 32))
    return damaged


@pytest.mark.seeds(1)
@pytest.mark.parametrize("name", CASES)
def test_mutants_of_every_case_trace_or_give_errors(name, seed):
    path, choose = HERE / "cases" / name, random.Random(f"{name} {seed}")
    for _ in range(12):
        data = memoryview(bytes(mutant(path.read_bytes(), choose)))
        with contextlib.suppress(directrix.Error):
            model = ProgramModel(data, None) if path.suffix == ".pte" else GraphModel(data)
            ports = model.signature.inputs + model.signature.state
            shapes = [
                SimpleNamespace(shape=[3 if isinstance(size, str) else size for size in port.shape]) for port in ports
            ]
            traced = Trace(model.signature, model.trace, shapes, lambda *_: False).program
            verify(traced)
            assert all(port.admits(x.shape) for port, x in zip(model.signature.outputs, traced.results, strict=False))


@pytest.mark.seeds(12)
def test_mutants_give_results_or_errors(seed, device_name):
    """The first mutant that runs ends the round, as compiling is what takes the time."""
    choose = random.Random(seed)
    for path in choose.sample(SMALL_FILES, 4):
        data, (inputs, _) = path.read_bytes(), calls(path)[0]
        for _ in range(30):
            with contextlib.suppress(directrix.Error):
                model = directrix.load(mutant(data, choose), device_name, threads=1)
                results = model.run(inputs)
                assert all(port.admits(results[port.name].shape) for port in model.outputs)
                break


def small_graph(container="plain", shape=(2,), **fields):
    graph = GraphWriter()
    ids = {"input1_id": graph.input([2], "int32"), "input2_id": graph.constant(np.int32([1, 2]))}
    graph.node("Mul", **ids | fields, output_id=graph.output(shape, "int32"))
    return graph.to_bytes(container)


def changed(data, root, change):
    record = flat.read(data, root)
    change(record)
    return flat.write(record, root, data[4:8])


def changed_tensor(number, **fields):
    return changed(small_graph(), GRAPH, lambda graph: vars(graph.mps_values[number]).update(fields))


def changed_program(change):
    data = (HERE / "cases" / "inline_delegate.pte").read_bytes()
    return changed(data, PROGRAM, lambda program: change(program, program.execution_plan[0]))


def call_of(plan):
    return plan.chains[0].instructions[0].call


def endless(_, plan):
    plan.values += (flat.Record("Value", value=flat.Record("Bool", content=False)),)
    jump = flat.Record("JumpFalseCall", cond_value_index=len(plan.values) - 1, destination_instruction=1)
    plan.chains[0].instructions += (flat.Record("Instruction", call=jump),)


REFUSALS = {
    r"Mul \(node 0\): tensor 9 does not exist": lambda: small_graph("header", input2_id=9),
    "nothing before it defines tensor 2": lambda: small_graph("header", input2_id=2),
    r"declared int32\[3\], but has the shape \[2\]": lambda: small_graph("header", [3]),
    "constant segment needs bytes": lambda: small_graph("header")[:-1],
    "is too large": lambda: changed_tensor(2, dims=[1 << 20] * 2, num_dims=2),
    "negative size": lambda: changed_tensor(0, dims=[-2]),
    "99 is not a data type": lambda: changed_tensor(0, datatype=99),
    # Releases 0.2 and 0.3 call int32 6 and bool 9, which now mean int8 and int64.
    r"too many for int8.*0\.2 or 0\.3": lambda: changed_tensor(1, datatype=6),
    r"constant of int64\[2\] needs.*0\.2 or 0\.3": lambda: changed_tensor(1, datatype=9),
    r"comes from ExecuTorch 0\.2 or 0\.3": lambda: changed_program(
        lambda program, _: vars(program.backend_delegate_data[0]).update(storage=small_graph())
    ),
    "lowered for 'XnnpackBackend'": lambda: (HERE / "exports" / "other_delegate.pte").read_bytes(),
    "delegate 3 does not exist": lambda: changed_program(lambda _, plan: vars(call_of(plan)).update(delegate_index=3)),
    "passes 1 tensors": lambda: changed_program(lambda _, plan: vars(call_of(plan)).update(args=[0])),
    "not supported: 'llama::update_cache.out'": lambda: changed_program(
        lambda _, plan: vars(plan).update(
            operators=[flat.Record("Operator", name="llama::update_cache", overload="out")]
        )
    ),
    "loops repeat more than": lambda: changed_program(endless),
    "format ET13": lambda: (HERE / "cases" / "mean.pte").read_bytes().replace(b"ET12", b"ET13"),
    "segment 1 needs bytes": lambda: (HERE / "cases" / "mean.pte").read_bytes()[:-9],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    with pytest.raises(directrix.Error, match=message):
        model = directrix.load(REFUSALS[message]())
        model.run({port.name: np.zeros(port.shape, port.dtype) for port in model.inputs})
