"""The host's processor as a device."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from ...ir.errors import Error
from ..arrays import HOST, Array, DeviceArray
from ..device import TEAM, THREADS, Action
from ..memory import HostMemory, address_of, aligned_bytes
from .jit import Library
from .target import CpuTarget, host_instruction_sets
from .team import Team

_Segment = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_teams: dict[int, Team] = {}


class _Code:
    def __init__(self, objects: list[bytes], segments: int, team_object: bytes) -> None:
        self.library = Library(objects, [f"segment{number}" for number in range(segments)])
        self.segments = [_Segment(address) for address in self.library.addresses]
        self.team_object = team_object


class CpuQueue:
    wait = ()
    stream: int | None = None

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.status = np.zeros(2, np.int64)
        self.status_address = self.status.ctypes.data

    def send(self, key: Hashable, array: Array, *_: Any) -> int:
        return address_of(array) if isinstance(array, np.ndarray) else array.address

    receive = send

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        ctypes.memmove(target.address, source.address, source.nbytes)

    def launcher(self, code: _Code, segment: int, frame: np.ndarray) -> Action:
        team = _teams.get(self._threads) or _teams.setdefault(self._threads, Team(self._threads, code.team_object))
        frame[TEAM], frame[THREADS] = team.address, team.size
        function, argument = code.segments[segment], ctypes.c_void_p(frame.ctypes.data)

        def launch() -> None:
            if not team.is_running:
                team.start()
            function(argument)

        return launch


class CpuDevice:
    """`instruction_set` narrows the code to less than the host's best."""

    dlpack = (HOST, 0)

    def __init__(self, instruction_set: str | None = None) -> None:
        available = host_instruction_sets()
        if not available:
            raise Error("this processor is not supported: it has neither AVX2 nor NEON")
        self.target = CpuTarget(instruction_set or available[0])
        if self.target.instruction_set not in available:
            raise Error(f"this processor cannot run {instruction_set}; it has {' and '.join(available)}")
        self.name = f"cpu:{instruction_set}" if instruction_set else "cpu"
        self.description = f"{llvm.get_host_cpu_name()}, {self.target.instruction_set}"

    def load(self, code: Any) -> _Code:
        return _Code(*code)

    def allocate(self, nbytes: int) -> HostMemory:
        return HostMemory(aligned_bytes(nbytes))

    def hold(self, array: np.ndarray) -> HostMemory:
        return HostMemory(array)

    def read(self, address: int, array: np.ndarray) -> None:
        ctypes.memmove(address_of(array), address, array.nbytes)

    def write(self, address: int, array: np.ndarray) -> None:
        ctypes.memmove(address, address_of(array), array.nbytes)

    def queue(self, threads: int) -> CpuQueue:
        return CpuQueue(threads)
