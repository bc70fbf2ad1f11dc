"""Opens a model. With a warm cache its file is hashed, but never parsed."""

from __future__ import annotations

import copy
import gc
import os
import threading
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .backends.forks import hold_across_forks
from .ir.errors import Error, explaining
from .runtime.cache import Folder
from .runtime.devices import find_device
from .runtime.files import Contents
from .runtime.model import Model
from .runtime.signature import Signature

if TYPE_CHECKING:
    from .ir.graph import Tensor
    from .runtime.runner import Stages

# The identifiers of the FlatBuffers. A size prefix moves the second by four bytes.
_PROGRAM, _GRAPH = b"ET12", b"MP00"


class Source:
    """A model's file, and the files beside it that hold its weights, which it adds to `parts`."""

    def __init__(self, main: Contents, operators: Any, method: str | None, parts: dict[str, Contents]) -> None:
        self._main, self._operators, self._method = main, operators, method
        self._parts = parts
        # What a model means then depends on Python code too, so it must be parsed to find out.
        keys = [main.digest] if operators is None else [main.digest, "custom"]
        keys += [] if method is None else [f"method {method!r}"]
        index = Folder(*keys)
        known = index.read("signature") if operators is None else None
        if known is None:
            known = self.parsed.signature, self.parsed.external_files
            index.write("signature", known)
        self.signature: Signature = known[0]
        self._parts.update((name, main.beside(name)) for name in known[1] if name not in parts)
        self.cache = Folder(*keys, *(part.digest for part in self._parts.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self._main, self._operators, self._method, self._parts)

    @cached_property
    def parsed(self) -> Any:
        data = self._main.read()
        if data[4:8] == _PROGRAM:
            from .mps.programs import ProgramModel

            with explaining(self._main.name):
                return ProgramModel(data, self._method)
        if data[4:6] == _PROGRAM[:2] and bytes(data[6:8]).isdigit():
            raise Error(f"{self._main.name} is in ExecuTorch's format {str(data[4:8], 'ascii')}, not ET12")
        if self._method is not None:
            raise Error(f"{self._main.name} is not a .pte program, so it has no methods to choose from")
        if _GRAPH in (data[4:8], data[8:12]):
            from .mps.graphs import GraphModel

            with explaining(self._main.name):
                return GraphModel(data)
        from .onnx.importer import OnnxModel

        custom, parts = self._operators and self._operators.operator_for, self._parts
        return OnnxModel(data, self._main.name, lambda name: parts[name].read(), custom)

    def trace(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return self.parsed.trace(inputs)

    @cached_property
    def staged(self) -> Stages:
        return self.parsed.stages(self.cache)

    def release(self) -> None:
        self.__dict__.pop("parsed", None)

    def with_method(self, name: str) -> Source:
        return Source(self._main, self._operators, name, self._parts)

    def shares_state_with(self, other: Source) -> bool:
        own, others = (set(each.signature.shared_state.values()) for each in (self, other))
        return self._main.digest == other._main.digest and not own.isdisjoint(others)


# The methods in use that have shared state, each with the method that `load` was asked for on the way to it.
_sharers: WeakKeyDictionary[Source, str] = WeakKeyDictionary()
_sharers_lock = hold_across_forks(threading.Lock(), is_innermost=True)


def _refuse_apart(opened: Source) -> None:
    """Two loads have two states, so a `decode` loaded beside a `prefill` would silently read an empty cache."""

    def partner() -> str | None:
        with _sharers_lock:
            in_use = list(_sharers.items())
        return next((first for other, first in in_use if first != name and other.shares_state_with(opened)), None)

    name = opened.signature.method
    if opened.signature.shared_state and partner() is not None:
        gc.collect()  # That model may be one that nothing uses any more.
        if (first := partner()) is not None:
            raise Error(
                f"the method {name!r} shares state with another, but would not see that of the model already loaded "
                f"for {first!r}; call `.method({name!r})` on that model instead of loading the file again"
            )


def open_source(source: Any, operators: Any, method: str | None) -> Source:
    if operators is not None and not hasattr(operators, "operator_for"):
        raise Error(f"operators is an OperatorRegistry, not {type(operators).__name__}")
    if isinstance(source, str) and source.startswith("hf://"):
        from .runtime.hub import fetch

        contents = fetch(source)
    elif isinstance(source, str | os.PathLike):
        contents = Contents.of_file(Path(source))
    elif isinstance(source, bytes | bytearray | memoryview):
        contents = Contents(bytes(source))
    elif hasattr(source, "SerializeToString"):
        contents = Contents.of_proto(source)
    else:
        raise Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    # A copy, so that later registrations do not reach this model.
    return Source(contents, copy.copy(operators), method, {})


def model_of(opened: Source, device: str, threads: int | None, precision: str) -> Model:
    settings = find_device(device), threads, precision
    return Model(opened.signature, opened.trace, *settings, opened.cache, opened.release, lambda: opened.staged)


def _loaded(opened: Source, settings: tuple[str, int | None, str], first: str | None = None) -> Model:
    """`first` is the method that `load` was asked for, if this is another."""
    if first is None:
        _refuse_apart(opened)
        first = opened.signature.method
    model = model_of(opened, *settings)
    model.recipe = partial(_loaded, opened, settings)
    model.load_method = lambda name: _loaded(opened.with_method(name), settings, first)
    if opened.signature.shared_state:
        with _sharers_lock:
            _sharers[opened] = first
    return model


def load(
    source: Any,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "full",
    operators: Any = None,
    method: str | None = None,
) -> Model:
    """Loads an ONNX model, a .pte program or an MPS graph, told apart by content. It compiles when it first runs.

    `source` is a path, `hf://owner/repo/file`, bytes or an `onnx.ModelProto`.
    `operators` is an `OperatorRegistry`, and `method` names one of a program's methods.
    `threads` defaults to the processors that this process may use. `precision="half"` lets float32 matrices be
    multiplied in 16 bits.
    """
    find_device(device)  # Before a download.
    return _loaded(open_source(source, operators, method), (device, threads, precision))
