"""What the runtime needs from a back end. Nothing here imports the compiler, so a warm start stays quick."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from ..ir.dtypes import DType
    from ..ir.kernel import Plan
    from ..passes.machine import Machine
    from .arrays import Array, DeviceArray
    from .frame import FrameLayout

# A frame is the array of int64 that a compiled segment reads: this header, then sizes, then addresses.
TEAM, THREADS, CANCELLED, HEADER = range(4)

Action = Callable[[], Any]
# Receives the steps done and the steps in all.
Progress = Callable[[int, int], None]


class Memory(Protocol):
    """Device memory, freed when the last reference goes."""

    address: int
    nbytes: int


class Target(Protocol):
    """A kind of processor to compile for. It need not be present."""

    @property
    def name(self) -> str: ...

    @property
    def half(self) -> DType | None:
        """The type that speeds products up under `precision="half"`, if any."""

    def machine(self) -> Machine: ...

    def compile(self, plan: Plan, frame: FrameLayout, progress: Progress) -> Any:
        """Code that can be pickled, and handed to `Device.load`."""


class Queue(Protocol):
    """One context's line to its device. Actions take effect in order, and by the time those in `wait` have run."""

    status: np.ndarray
    status_address: int
    stream: int | None  # The GPU stream that its work goes to.

    @property
    def wait(self) -> Sequence[Action]: ...

    def send(self, key: Hashable, array: Array, before: list[Action]) -> int:
        """Where kernels will find `array`. Appends what must happen before they run."""

    def receive(self, key: Hashable, array: Array, before: list[Action], after: list[Action]) -> int:
        """Where kernels must write `array`. Appends what must happen before and after they run."""

    def copy(self, target: DeviceArray, source: DeviceArray) -> None: ...

    def launcher(self, code: Any, segment: int, frame: np.ndarray) -> Action:
        """The action that runs a segment on whatever `frame` then holds."""


class Device(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def target(self) -> Target: ...

    @property
    def dlpack(self) -> tuple[int, int]:
        """DLPack's kind and number for this device."""

    def load(self, code: Any) -> Any: ...

    def allocate(self, nbytes: int) -> Memory: ...

    def hold(self, array: np.ndarray) -> Memory:
        """Memory with the contents of `array`, which it may share."""

    def read(self, address: int, array: np.ndarray) -> None:
        """Fills a dense `array` from device memory."""

    def write(self, address: int, array: np.ndarray) -> None: ...

    def queue(self, threads: int) -> Queue: ...
