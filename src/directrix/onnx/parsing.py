"""Reads an ONNX file into its protocol buffer, or says why it is none."""

from __future__ import annotations

from functools import cache
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from ..ir.errors import Error, explaining
from .functions import require_bounded_expansion
from .graphs import opsets_in
from .schemas import OLDEST_OPSET


@cache
def _fields_with_text(kind: Any) -> list[Any]:
    return [field for field in kind.fields if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)]


def _escape_bytes(message: Any) -> None:
    """Protobuf gives a string that is not UTF-8 as bytes. Its stray bytes become escapes, so every name is text."""
    for field in _fields_with_text(message.DESCRIPTOR):
        value = getattr(message, field.name)
        if isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="backslashreplace"))
        elif isinstance(value, Message):
            if message.HasField(field.name):
                _escape_bytes(value)
        elif value and not isinstance(value, str):
            for at, item in enumerate(value):
                if isinstance(item, bytes):
                    value[at] = item.decode(errors="backslashreplace")
                elif isinstance(item, Message):
                    _escape_bytes(item)


def parse_model(data: memoryview, name: str) -> onnx.ModelProto:
    try:
        proto = onnx.ModelProto.FromString(data)  # type: ignore[arg-type]
    except DecodeError:
        is_pointer = bytes(data[:64]).startswith(b"version https://git-lfs")
        cause = (
            "it is a Git LFS pointer; run `git lfs pull`"
            if is_pointer
            else "it is truncated, damaged, nested too deep or in another format"
        )
        raise Error(f"{name} is not an ONNX model: {cause}") from None
    with explaining(name):
        require_bounded_expansion(proto)
    _escape_bytes(proto)
    if not proto.graph.output or not proto.opset_import:
        raise Error(f"{name} is not a whole ONNX model: it is empty, truncated or in another format")
    if (opset := opsets_in(proto).get("", 0)) > (newest := onnx.defs.onnx_opset_version()):
        raise Error(f"{name} uses opset {opset}; {OLDEST_OPSET} to {newest} are supported")
    return proto
