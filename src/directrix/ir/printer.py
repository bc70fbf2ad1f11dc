"""Programs, kernels and plans as text. Names follow first appearance, so equal kernels print alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .expr import walk
from .graph import Block, Branch, Check, Constant, Load, Loop, Map, Measure, Node, Scatter, Sort, Tensor
from .index import Axis, Index, Symbol, format_index
from .kernel import Buffer, Kernel, Plan, Read, Repeat, Spread, Step
from .loops import Combiner, Contract, Fold, Looping, Pick, Reduce, Scan
from .scalar import TRUE, Apply, Const, FromIndex, Lookup, NonNegative, Variable

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "lt": "<", "le": "<=", "eq": "=="}
_PREFIXES = {Tensor: "t", Buffer: "b", Axis: "i", Symbol: "n", Variable: "v"}


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Any, str] = {}
        self.counts: Counter[str] = Counter()
        self.texts: dict[Any, str] = {}

    def name(self, value: Any) -> str:
        if value not in self.names:
            prefix = _PREFIXES.get(type(value), "%")
            self.names[value] = f"{prefix}{self.counts[prefix]}"
            self.counts[prefix] += 1
        return self.names[value]

    def text(self, expr: Any) -> str:
        if isinstance(expr, int | Index):
            return format_index(
                expr, lambda atom: self.text(atom.value) if isinstance(atom, Lookup) else self.name(atom)
            )
        return self.texts[expr] if expr in self.texts else self._spell(expr)

    def listed(self, exprs: Iterable[Any]) -> str:
        return ", ".join(map(self.text, exprs))

    def ranges(self, axes: Iterable[Axis]) -> str:
        return ", ".join(f"{self.name(axis)} < {self.text(axis.extent)}" for axis in axes)

    def condition(self, when: Any) -> str:
        return "" if when is TRUE else f" if {self.text(when)}"

    def combiner(self, combiner: Combiner) -> str:
        first = combiner.results[0]
        if isinstance(first, Apply) and first.operands == combiner.left + combiner.right:
            return first.operation
        parameters = self.listed(combiner.left + combiner.right)
        return f"{self.listed(combiner.identity)}; {parameters} -> {self.listed(combiner.results)}"

    def _spell(self, expr: Any) -> str:
        match expr:
            case Const(dtype, value):
                return f"{value}:{dtype}"
            case Apply(operation, _, (a, b)) if operation in _INFIX:
                return f"({self.text(a)} {_INFIX[operation]} {self.text(b)})"
            case Apply(operation, dtype, operands):
                return f"{f'{operation}<{dtype}>' if 'cast' in operation else operation}({self.listed(operands)})"
            case FromIndex(index):
                return f"int64({self.text(index)})"
            case NonNegative(index):
                return f"({self.text(index)} >= 0)"
            case Load(tensor, index):
                return f"{self.name(tensor)}[{self.listed(index)}]"
            case Read(buffer, offset, when):
                return f"{self.name(buffer)}[{self.text(offset)}{self.condition(when)}]"
            case Pick(source, position):
                return self.text(source) + (f".{position}" if len(source.dtypes) > 1 else "")
            case Reduce(axes, values, combiner):
                return f"reduce<{self.combiner(combiner)}>({self.ranges(axes)}: {self.listed(values)})"
            case Contract(axes, left, right, dtype):
                return f"contract<{dtype}>({self.ranges(axes)}: {self.listed((left, right))})"
            case Scan(axis, values, combiner):
                return f"scan<{self.combiner(combiner)}>({self.name(axis)}: {self.listed(values)})"
            case Fold(axis, state, initial, following, proceed):
                start = f"{self.ranges([axis])}; {self.listed(state)} = {self.listed(initial)}"
                return f"fold({start}: {self.listed(following)}{self.condition(proceed)})"
        return self.name(expr)

    def shared(self, roots: Sequence[Any]) -> Iterator[str]:
        """Spells `roots`, and yields a definition for each loop and each value that is used twice."""
        self.texts = {}
        exprs = [expr for expr in walk(roots) if not isinstance(expr, Index)]
        uses = Counter(child for expr in exprs for child in expr.children)
        for expr in exprs:
            text = self._spell(expr)
            if isinstance(expr, Looping) or (isinstance(expr, Apply) and (uses[expr] > 1 or len(text) > 100)):
                yield f"{self.name(expr)} = {text}"
                text = self.name(expr)
            self.texts[expr] = text

    def declared(self, tensors: Iterable[Tensor]) -> str:
        return ", ".join(f"{self.name(tensor)}: {tensor.dtype}[{self.listed(tensor.shape)}]" for tensor in tensors)

    def node(self, node: Node) -> Iterator[str]:
        head = f"{self.declared(node.outputs)} = " if node.outputs else ""
        axes = self.ranges(getattr(node, "axes", ()))
        body = list(self.shared(node.expressions()))
        match node:
            case Constant():
                head += "constant"
            case Map():
                head += f"map {axes}"
                body.append(self.text(node.value))
            case Scatter():
                head += f"scatter{' distinct' * node.distinct} {axes} into {self.name(node.base)}"
                update = f"{node.combine or ''}= {self.text(node.value)}{self.condition(node.when)}"
                body.append(f"[{self.listed(node.index)}] {update}")
            case Sort():
                head += f"sort {self.name(node.keys)}{' descending' * node.descending}"
            case Measure():
                head += f"{self.name(node.symbol)} = measure {self.text(node.value)}"
            case Check():
                head += f"check {self.text(node.value)} else {node.message!r}"
            case Loop():
                head += f"{'while' if node.conditional else 'loop'} {self.ranges([node.counter])}"
                head += f" from {', '.join(map(self.name, node.initial))}"
            case Branch():
                head += f"branch {self.name(node.condition)}"
        yield head + (f"  # {list(node.origin)}" if node.origin else "")
        yield from _indented([*body, *(line for block in node.blocks() for line in self.block(block))])

    def block(self, block: Block) -> Iterator[str]:
        yield f"block({self.declared(block.parameters)})"
        for node in block.nodes:
            yield from _indented(self.node(node))
        results = list(map(self.name, block.results))
        for result, parameter in block.updates.items():
            results[result] += f" over {self.name(block.parameters[parameter])}"
        yield f"  return {', '.join(results)}"

    def kernel(self, kernel: Kernel) -> Iterator[str]:
        arguments = [f"{self.name(buffer)}: {buffer.dtype}" for buffer in kernel.buffers]
        head = f"kernel({', '.join([*arguments, *map(self.name, kernel.sizes)])}) grid {self.ranges(kernel.grid)}"
        yield head + (
            f" {'ordered' if kernel.ordered else 'inner'} {self.ranges(kernel.inner)}" if kernel.inner else ""
        )
        yield from _indented(self.shared(kernel.expressions()))
        for store in kernel.stores:
            target = f"{self.name(store.buffer)}[{self.text(store.offset)}]"
            yield f"  {target} = {self.text(store.value)}{self.condition(store.when)}"

    def steps(self, steps: Iterable[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Kernel):
                yield f"# {list(step.origin)}"
                yield from self.kernel(step)
            elif isinstance(step, Repeat):
                flag = f" while {self.name(step.proceed)}" if step.proceed else ""
                yield from (f"repeat {self.ranges([step.counter])}{flag}", *_indented(self.steps(step.steps)))
            elif isinstance(step, Spread):
                yield from (f"spread {self.ranges([step.counter])}", *_indented(self.steps(step.steps)))
            else:
                yield from (f"if {self.name(step.condition)}", *_indented(self.steps(step.if_true)))
                yield from ("else", *_indented(self.steps(step.if_false)))

    def plan(self, plan: Plan) -> Iterator[str]:
        yield f"plan({', '.join(map(self.name, plan.inputs))}) -> {', '.join(map(self.name, plan.outputs))}"
        for segment in plan.segments:
            yield f"segment with {self.text(segment.workspace.length)} bytes of workspace"
            yield from _indented(self.steps(segment.steps))
            if segment.measures is not None:
                yield f"{self.name(segment.measures)} = {self.name(plan.status)}[1]"


def show(value: Block | Kernel | Plan) -> str:
    printer = _Printer()
    if isinstance(value, Block):
        return "\n".join(printer.block(value))
    return "\n".join(printer.kernel(value) if isinstance(value, Kernel) else printer.plan(value))
