"""Waits for the work that another library has queued on its tensors."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from ..arrays import capsule_pointer
from .driver import cuda

_CurrentStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))


class _Exchange(ctypes.Structure):
    """DLPack's table of C functions."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("others", ctypes.c_void_p * 5),
        ("current_work_stream", _CurrentStream),
    )


@cache
def _current_stream(kind: Any) -> Any:
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    table = _Exchange.from_address(capsule_pointer(capsule, b"dlpack_exchange_api"))
    return table.current_work_stream if table.major == 1 else None


class Producer:
    """Asking a library for its tensor again makes `stream` wait for it. That is slow, so an idle one is not asked."""

    def __init__(self, source: Any, device: tuple[int, int], stream: int) -> None:
        self.source, self._device, self._stream = source, device, stream
        self._current, self._theirs = _current_stream(source.__class__), ctypes.c_void_p()

    def __call__(self) -> None:
        is_known = self._current is not None and self._current(*self._device, self._theirs) == 0
        if not is_known or cuda.cuStreamQuery(self._theirs.value or 0)[0]:
            self.source.__dlpack__(stream=self._stream)
