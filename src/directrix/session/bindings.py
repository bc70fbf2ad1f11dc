"""Values that may lie on a device, and their binding to a session."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends.arrays import CUDA, DeviceArray, from_dlpack, view_at
from ..ir.dtypes import DType, ElementType, element_type_of
from ..ir.errors import Error
from ..runtime.devices import find_device
from ..runtime.model import Model
from ..runtime.resources import device_array, to_device
from ..runtime.values import on_host, plain, unknown_name


def tensor_type(element_type: ElementType) -> str:
    spellings: dict[ElementType, str] = {DType.FLOAT32: "float", DType.FLOAT64: "double"}
    return f"tensor({spellings.get(element_type, element_type)})"


def _device(device_type: str, device_id: int) -> str:
    return f"cuda:{device_id}" if device_type.lower() in ("cuda", "dml", "gpu") else device_type.lower()


def _dtype(element_type: Any) -> np.dtype:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from ..onnx.tensors import any_element_type

    return any_element_type(element_type).numpy


def _at_address(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> Any:
    array = device_array(shape, _dtype(element_type), _device(device_type, device_id), address)
    return array if array.device.dlpack[0] == CUDA else view_at(address, array.shape, array.element_type, None)


class OrtValue:
    """`value` is a NumPy array on the CPU, a `DeviceArray` on a GPU, or a list or dict."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        device = _device(device_type, device_id)
        return OrtValue(numpy_obj if device == "cpu" else to_device(numpy_obj, device))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        device, dtype = _device(device_type, device_id), _dtype(element_type)
        return OrtValue(np.zeros(shape, dtype) if device == "cpu" else device_array(shape, dtype, device))

    @staticmethod
    def from_dlpack(data: Any) -> OrtValue:
        kind, number = data.__dlpack_device__()
        return OrtValue(from_dlpack(data, find_device(f"cuda:{number}" if kind == CUDA else "cpu")))

    def numpy(self) -> Any:
        return on_host(self.value)

    def shape(self) -> list[int]:
        return list(self.value.shape)

    def data_type(self) -> str:
        return tensor_type(element_type_of(self.value.dtype))

    def device_name(self) -> str:
        return "cuda" if isinstance(self.value, DeviceArray) else "cpu"

    def data_ptr(self) -> int:
        return self.value.address if isinstance(self.value, DeviceArray) else self.value.ctypes.data

    def has_value(self) -> bool:
        return self.value is not None

    def is_tensor(self) -> bool:
        return isinstance(self.value, np.ndarray | DeviceArray)

    def update_inplace(self, data: Any) -> None:
        array = np.asarray(plain(on_host(unwrapped(data))))
        if (array.dtype, array.shape) != (self.value.dtype, self.value.shape):
            raise Error(f"{array.dtype}{list(array.shape)} cannot replace {self.value.dtype}{self.shape()}")
        if isinstance(self.value, DeviceArray):
            self.value.device.write(self.value.address, array)
        else:
            self.value[...] = array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.value.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.value.__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, OrtValue) else value


class IOBinding:
    """Results come in the order that their outputs were bound."""

    def __init__(self, session: Any) -> None:
        self.model: Model = session.model
        self._context = self.model.context()
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}

    def _bind(self, side: str, name: str, value: Any) -> None:
        names = [port.name for port in (self.model.inputs if side == "input" else self.model.outputs)]
        if name not in names:
            raise unknown_name(name, side, names)
        value = unwrapped(value)
        # An output that is also an input is just read back.
        if side == "input" or all(port.name != name for port in self.model.inputs):
            self._context.bind(name, value)
        (self._inputs if side == "input" else self._outputs)[name] = value

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._bind("input", name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind("input", name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._bind("input", name, _at_address(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind("output", name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new value on that device."""
        if buffer_ptr is not None:
            if element_type is None or shape is None:
                raise Error(f"the output {name!r} is bound to an address, so it needs element_type and shape")
            self._bind("output", name, _at_address(device_type, device_id, element_type, shape, buffer_ptr))
            return
        if (device := _device(device_type, device_id)) not in ("cpu", self.model.device):
            raise Error(f"the output {name!r} cannot be on {device}, as the session runs on {self.model.device}")
        self._bind("output", name, None)
        if device != "cpu":
            self._context.keep_on_device(name)

    def synchronize_inputs(self) -> None:
        """Waits for the GPU's default stream, where the work behind a bare address is taken to be."""
        for value in self._inputs.values():
            if isinstance(value, DeviceArray) and value.owner is None and value.nbytes:
                # A blocking read comes after all that is queued there.
                value.device.read(value.address, np.empty(1, np.uint8))
                return

    def synchronize_outputs(self) -> None:
        """Outputs are complete when a run returns."""

    def evaluate(self) -> None:
        self.synchronize_inputs()
        self._context.evaluate()

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(self._context.raw(name)) for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = (output.value for output in self.get_outputs())
        return [value.copy() if isinstance(value, np.ndarray) else on_host(value) for value in values]

    def _clear(self, names: dict[str, Any]) -> None:
        while names:
            self._context.bind(names.popitem()[0], None)

    def clear_binding_inputs(self) -> None:
        self._clear(self._inputs)

    def clear_binding_outputs(self) -> None:
        self._clear(self._outputs)
