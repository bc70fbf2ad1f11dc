"""What a model keeps between evaluations."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from ..backends.arrays import DeviceArray
from ..backends.device import Device
from .signature import Signature


class State:
    """One context's, or that of several which evaluate the methods of one program. `owner` stands for that program."""

    def __init__(self, device: Device, owner: object = None) -> None:
        self.device, self.owner = device, owner
        self._held: dict[Hashable, tuple[DeviceArray, Any]] = {}

    def arrays_for(self, signature: Signature) -> list[DeviceArray]:
        """In the order of its ports. Two methods may see one array in different shapes."""
        arrays = []
        for port in signature.state:
            shape: Any = port.shape
            key = signature.shared_state.get(port.name, (signature.method, port.name))
            if key not in self._held:
                start = signature.initial_state.get(port.name, 0)
                self._held.setdefault(key, (DeviceArray.of(self.device, np.full(shape, start, port.dtype)), start))
            arrays.append(replace(self._held[key][0], shape=shape))
        return arrays

    def reset(self) -> None:
        for array, start in list(self._held.values()):
            self.device.write(array.address, np.full(array.shape, start, array.dtype))
