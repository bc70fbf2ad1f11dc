"""HLSL compute shaders as dispatchables. They run on a device of Slang's, with copies of their resources."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from ..backends.device import Action
from ..directml.json_entries import Entry
from ..ir.errors import Error
from .dispatchables import Environment, Launch
from .paths import source_path
from .resources import Binding, Bindings, Resource
from .shader_compiler import Arguments, CompiledShader, open_device, slang
from .shader_views import FORMAT_PREFIX, Constant, Texels, constants

# DXC's name for the constant buffer of variables that are declared outside any.
_GLOBALS = "$Globals"
_RAW_ELEMENT, _MOST_GROUPS = 4, 65535
_BUFFERS = ("structured_buffer", "byte_address_buffer")


class _View(NamedTuple):
    """A range of a resource. Bind points with equal views share one copy, and so see each other's writes."""

    resource: Resource
    start: int
    size: int
    texels: Texels | None

    def read(self) -> np.ndarray:
        return self.resource.buffer.read(np.uint8, self.size, self.start)

    def update(self, before: np.ndarray, copy: np.ndarray) -> None:
        """Only with what the shader changed, as another view may overlap this one."""
        after = self.texels.encode(copy, before) if self.texels else copy
        self.resource.buffer.write(np.where(after != before, after, self.read()), self.start)


def _device_kinds(environment: Environment) -> tuple[str, ...]:
    if environment.device.name.startswith("cuda"):
        return ("d3d12", "vulkan", "cuda")
    # A GPU that Directrix cannot use may still run shaders, unless the CPU was asked for.
    return () if environment.settings.adapter else ("d3d12", "vulkan")


def _group_counts(entry: Entry) -> list[int]:
    if len(items := entry.items()) != 3:
        raise entry.must_be("a list of 3")
    return [item.whole(limit=_MOST_GROUPS + 1) for item in items]


class Shader:
    announcement = ""

    def __init__(self, entry: Entry, environment: Environment) -> None:
        folder = environment.settings.input_path
        path = source_path(entry, folder)
        entry.read("compiler", lambda name: name.choice({"dxc": True}, "compiler", any_case=True), True)
        arguments = Arguments.read(entry.required("compilerArgs"), folder)
        with entry.explaining():
            self._device = open_device(_device_kinds(environment))
            self._shader = CompiledShader(self._device, path, arguments)
            self._reflect(arguments.is_row_major)
        kind = self._device.desc.type.name
        if (kind == "cpu") != environment.device.name.startswith("cpu"):
            entry.notice(f"this shader runs on Slang's {kind} device, {self._device.info.adapter_name!r}")

    def _reflect(self, is_row_major: bool) -> None:
        self._buffers: dict[str, Any] = {}
        self._constants: dict[str, list[Constant]] = {}
        loose = []
        for parameter in self._shader.program.layout.parameters:
            name, layout = parameter.name, parameter.type_layout
            kind = layout.type.unwrap_array()
            if layout.kind.name == "constant_buffer":
                found = constants(layout.element_type_layout.fields, is_row_major)
                self._constants[name] = [each._replace(path=(name, *each.path)) for each in found]
            elif kind.kind.name in ("scalar", "vector", "matrix", "struct"):
                loose.append(parameter)
            elif layout.kind.name == "resource" and kind.resource_shape.name in _BUFFERS:
                if kind.resource_access.name not in ("read", "read_write"):
                    raise Error(f"{name} needs a counter, which no device here has")
                self._buffers[name] = layout
            else:
                raise Error(f"{name} is a {layout.type.full_name}, but only single buffers can be bound")
        if loose:
            self._constants[_GLOBALS] = list(constants(loose, is_row_major))
        # Slang's reflection shows neither of these, and a guess would read the wrong bytes.
        kinds = [each.layout.type for found in self._constants.values() for each in found]
        has_oblong = any(kind.kind.name == "matrix" and kind.row_count != kind.col_count for kind in kinds)
        words = "packoffset|row_major|column_major" if has_oblong else "packoffset"
        code = re.sub(r"//.*|/\*(?s:.*?)\*/", "", self._shader.source)
        if word := re.search(rf"\b({words})\b", code):
            raise Error(f"{word[0]} is not supported with these constants; they take the default packing, or -Zpr's")

    def _view(self, name: str, binding: Binding) -> _View:
        resource, layout, texels = binding.stored(), self._buffers[name], None
        if name in self._shader.typed:
            texels = Texels.of(binding.format, resource.dtype, layout.element_type_layout.type)
            stride = texels.stride
        else:
            is_raw = layout.type.resource_shape.name == "byte_address_buffer"
            stride, only = (_RAW_ELEMENT, "R32_TYPELESS") if is_raw else (layout.element_type_layout.stride, "UNKNOWN")
            if binding.format and binding.format.text().removeprefix(FORMAT_PREFIX) != only:
                raise binding.format.must_be(f"{only} or left out, as {name} is not a typed buffer")
        room = resource.size // stride - binding.offset
        initialized = resource.used // binding.element_bytes if binding.element_bytes else room
        count = binding.count or min(room, max(initialized, -(-resource.used // stride)))
        if not 0 < count <= room:
            wanted = f"{max(count, 1)} elements of {stride} bytes from element {binding.offset}"
            raise binding.entry.mistake(f"{wanted} do not fit in the {resource.size} bytes of {resource.name!r}")
        return _View(resource, binding.offset * stride, count * stride, texels)

    def _upload(self, data: np.ndarray) -> Any:
        usage = slang().BufferUsage
        return self._device.create_buffer(data=data, usage=usage.shader_resource | usage.unordered_access)

    def _submit(self, root: Any, groups: list[int]) -> None:
        encoder = self._device.create_command_encoder()
        with encoder.begin_compute_pass() as compute:
            compute.bind_pipeline(self._shader.pipeline, root)
            compute.dispatch_compute(groups)
        self._device.wait_for_submit(self._device.submit_command_buffer(encoder.finish()))

    def plan(self, command: Entry, bindings: Bindings) -> Launch:
        groups, names = command.read("threadGroupCount", _group_counts, [1, 1, 1]), [*self._buffers, *self._constants]
        bindings.check_names(names, names)
        bound = {name: binding for name in names if (binding := bindings.one(name))}
        for name in names:
            if name not in bound:
                bindings.entry.notice(f"{name} is not bound, so it reads as zeros")
        views = {name: self._view(name, bound[name]) for name in self._buffers if name in bound}
        written = {view for name, view in views.items() if self._buffers[name].type.resource_access.name != "read"}
        for view in written:
            view.resource.is_written = True
        sources = {name: bound[name].stored() for name in self._constants if name in bound}
        for name, resource in sources.items():
            if (needed := max((each.stop for each in self._constants[name]), default=0)) > resource.size:
                raise bound[name].entry.mistake(f"it needs {needed} bytes, but {resource.name!r} has {resource.size}")

        @contextmanager
        def launch() -> Iterator[Action]:
            root = self._device.create_root_shader_object(self._shader.program)
            cursor = slang().ShaderCursor(root)
            before = {view: view.read() for view in views.values()}
            copies = {view: self._upload(view.texels.decode(x) if view.texels else x) for view, x in before.items()}
            for name in self._buffers:
                cursor[name] = copies[views[name]] if name in views else self._upload(np.zeros(_RAW_ELEMENT, np.uint8))
            for name, resource in sources.items():
                data = resource.buffer.read()
                for constant in self._constants[name]:
                    reduce(getitem, constant.path, cursor).set_data(constant.for_device(data))
            yield lambda: self._submit(root, groups)
            for view in written:
                view.update(before[view], copies[view].to_numpy().view(np.uint8))

        return launch
