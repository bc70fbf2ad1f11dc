"""Turns LLVM IR into object code, and object code into functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

import llvmlite.binding as llvm

from ..forks import hold_across_forks
from .target import CpuTarget

# Any thread takes it to link or free code, and llvmlite does not renew it in a child.
hold_across_forks(llvm.ffi.lib._lock, is_innermost=True)


@cache
def target_machine(target: CpuTarget) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.traits.cpu,
        features=",".join(f"+{name}" for name in target.traits.needs),
        opt=2,
        reloc="pic",
        codemodel="small",
        jit=True,
    )


def assemble(text: str, target: CpuTarget) -> bytes:
    machine = target_machine(target)
    # LLVM's global context never frees what was parsed into it.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        return machine.emit_object(module)


class Library:
    """Linked object files. Their code lives as long as this object does."""

    def __init__(self, objects: Iterable[bytes], names: Sequence[str]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for image in objects:
            builder.add_object_img(image)
        for name in names:
            builder.export_symbol(name)
        # JITLink keeps an object's sections together, which the small code model needs.
        self._engine = llvm.create_lljit_compiler(use_jit_link=True)
        self._code = builder.link(self._engine, "directrix")
        self.addresses: list[int] = [self._code[name] for name in names]
